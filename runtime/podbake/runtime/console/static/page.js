// One page: its picture under its boxes, and its lines of text, each lighting up the other.

import { attempt, badge, errorSlot, h, svg } from "./dom.js";
import { uprightFrame } from "./upright.js";

const DOUBTFUL = 0.6;
const SOURCES = { ocr: "read by OCR", text_layer: "the PDF's own text" };

export const missedPrint = (page) =>
  page.notes?.find(({ code }) => code === "print_missed")?.value ?? [];

function turnedBy(angle) {
  const degrees = Number(Math.abs(angle).toFixed(1));
  const direction = degrees > 179 ? "" : angle > 0 ? " clockwise" : " anticlockwise";
  return `turned ${degrees}°${direction}; shown upright`;
}

/** Where the page's text came from, its angle and other `badges`, and then its notes. */
export function pageFacts({ source, angle, notes = [] }, badges) {
  const all = [source && badge(SOURCES[source]), angle && badge(turnedBy(angle)), ...badges];
  return [
    all.some(Boolean) && h("p", { class: "marks" }, all),
    notes
      .filter(({ code, message }) => message && code !== "engine_empty") // that is the page's text
      .map(({ message, warning }) => h("p", { class: `notice ${warning ? "warn" : ""}` }, message)),
  ];
}

/** Drawn `margin` outside the box, as a line on its edge would hide the letters' tops. */
function outline([left, top, right, bottom], margin, kind, title) {
  const [width, height] = [right - left, bottom - top].map(
    (side) => Math.max(side, 0) + 2 * margin,
  );
  const place = { x: left - margin, y: top - margin, width, height, rx: margin / 2 };
  return svg("rect", { class: kind, ...place }, svg("title", {}, title));
}

function lineList(page, boxes) {
  let lit = -1;
  function light(number) {
    for (const each of [rows[lit], boxes[lit]]) each?.classList.remove("lit");
    for (const each of [rows[number], boxes[number]]) each?.classList.add("lit");
    lit = number;
  }
  const rows = page.lines.map((line, number) => {
    const doubtful = line.conf != null && line.conf < DOUBTFUL;
    const row = h(
      "li",
      { tabindex: number ? -1 : 0 },
      h("span", { dir: "auto" }, line.text),
      line.conf != null &&
        h(
          "small",
          { class: doubtful && "doubtful", title: "Confidence" },
          `${Math.round(line.conf * 100)}%`,
        ),
    );
    for (const element of [row, boxes[number]]) {
      // Not pointerenter, which also comes when the arrows scroll the page under a resting pointer.
      element.addEventListener("pointermove", () => light(number));
      element.addEventListener("pointerleave", () => light(rows.indexOf(document.activeElement)));
    }
    row.addEventListener("focus", () => light(number));
    row.addEventListener("blur", () => light(-1));
    boxes[number].addEventListener("click", () => row.focus());
    return row;
  });
  // One tab stop for the whole list; the arrows move within it.
  const onkeydown = (event) => {
    const at = rows.indexOf(event.target);
    const next =
      rows[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: rows.length - 1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    // The row last: on a narrow screen the two cannot both be in sight.
    for (const each of [boxes[rows.indexOf(next)], next]) each.scrollIntoView({ block: "nearest" });
    next.focus({ preventScroll: true });
  };
  return h("ol", { class: "lines", onkeydown }, rows);
}

/** `places` are the fields that stand on this page: {path, bbox, flagged}. */
export function pageView({ page, marks, places, emptyText, loadPicture }) {
  const frame = uprightFrame(page);
  const rect = (bbox, kind, title, place = frame.box) =>
    outline(place(bbox), frame.width * (kind === "region" ? 0.008 : 0.004), kind, title);
  const boxes = page.lines.map((line) => rect(line.bbox, "line", line.text));
  const fields = new Map(
    places.map(({ path, bbox, flagged }) => [
      path,
      rect(bbox, flagged ? "field flagged" : "field", path, frame.boxOfLines),
    ]),
  );
  const picture = h("img", { alt: `Page ${page.index + 1}`, hidden: true });
  picture.style.width = `${(100 * page.width) / frame.width}%`;
  picture.style.height = `${(100 * page.height) / frame.height}%`;
  picture.style.rotate = `${-(page.angle ?? 0)}deg`;
  const failure = errorSlot();
  const overlay = svg(
    "svg",
    { viewBox: `0 0 ${frame.width} ${frame.height}`, "aria-hidden": "true" },
    page.regions.map((region) => rect(region.bbox, "region", region.label)),
    boxes,
    missedPrint(page).map((bbox) => rect(bbox, "missed", "Print that was not read")),
    [...fields.values()],
    marks.map((mark) => rect(mark.bbox, mark.type, mark.label)),
  );
  const rendered = page.width > 0;
  if (rendered) {
    attempt(failure, async () => {
      picture.src = URL.createObjectURL(await loadPicture());
      await picture.decode().finally(() => URL.revokeObjectURL(picture.src));
      picture.hidden = false;
    });
  }
  return {
    sheet: [
      failure,
      rendered
        ? h("div", { class: "sheet" }, picture, overlay)
        : h("p", { class: "empty" }, emptyText),
    ],
    text: page.lines.length
      ? lineList(page, boxes)
      : h("p", { class: page.text ? "plain-text" : "empty" }, page.text || emptyText),
    point(path) {
      for (const [other, box] of fields) box.classList.toggle("lit", other === path);
      fields.get(path)?.scrollIntoView({ block: "nearest" });
    },
  };
}
