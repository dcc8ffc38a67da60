const MILLIMETRES_PER_INCH = 25.4;

export function pixels(millimetres: number, dpi: number): number {
  return Math.round((millimetres / MILLIMETRES_PER_INCH) * dpi);
}
