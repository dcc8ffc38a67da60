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

/** A whole number too large for a double keeps its digits, as a value that `isRaw`. */
export const parseJson = (text) =>
  JSON.parse(text, (_, value, context) => {
    if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
    if (!context) throw new Error(`This browser rounds numbers such as ${value}. Use a newer one.`);
    return JSON.rawJSON(context.source);
  });

export const isRaw = (value) => JSON.isRawJSON?.(value) ?? false;

/** Indented JSON, with a nullable type on one line. */
export const pretty = (value) =>
  JSON.stringify(value, null, 2).replace(/\[\n +("\w+"),\n +"null"\n +\]/g, '[$1, "null"]');
