// A page's boxes lie on the page as its file displays it. The console shows it upright instead.

const contains = (outer, inner) =>
  [0, 1].every((at) => outer[at] <= inner[at] + 1 && inner[at + 2] <= outer[at + 2] + 1);

const around = (boxes) =>
  [Math.min, Math.min, Math.max, Math.max].map((edge, at) => edge(...boxes.map((box) => box[at])));

/** The size of the page once it is turned back by its angle, and where a box then lies. */
export function uprightFrame(page) {
  const radians = ((page.angle ?? 0) * Math.PI) / 180;
  const [cos, sin] = [Math.cos(radians), Math.sin(radians)];
  const [along, across] = [Math.abs(cos), Math.abs(sin)];
  const width = page.width * along + page.height * across;
  const height = page.width * across + page.height * along;

  function box(given) {
    if (!radians) return given;
    const [left, top, right, bottom] = given;
    const [x, y] = [(left + right - page.width) / 2, (top + bottom - page.height) / 2];
    const [middleX, middleY] = [x * cos + y * sin + width / 2, y * cos - x * sin + height / 2];
    // The given box is drawn around a turned one, whose sides follow from its own.
    const half = (one, other) => Math.abs((one * along - other * across) / (cos ** 2 - sin ** 2)) / 2;
    const [wide, high] = [half(right - left, bottom - top), half(bottom - top, right - left)];
    return [middleX - wide, middleY - high, middleX + wide, middleY + high];
  }

  /** For a box that was drawn around whole lines, as a field's is. */
  function boxOfLines(given) {
    const lines = radians ? page.lines.filter((line) => contains(given, line.bbox)) : [];
    return lines.length ? around(lines.map((line) => box(line.bbox))) : box(given);
  }

  return { width, height, box, boxOfLines };
}
