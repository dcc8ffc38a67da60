export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

export function bytes(size) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(size, 1)) / 3), units.length - 1);
  return `${Number((size / 1000 ** power).toPrecision(3))} ${units[power]}`;
}

export function duration(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Indented JSON, with a nullable type on one line. */
export const pretty = (value) =>
  JSON.stringify(value, null, 2).replace(/\[\n +("\w+"),\n +"null"\n +\]/g, '[$1, "null"]');
