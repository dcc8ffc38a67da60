// One page: its picture under its boxes, and its lines of text, each lighting up the other.

import { attempt, errorSlot, h, svg } from "./dom.js";

const DOUBTFUL = 0.6;

/** Drawn `margin` outside the box, as a line on its edge would hide the letters' tops. */
function outline([left, top, right, bottom], margin, kind, title) {
  const [width, height] = [right - left, bottom - top].map(
    (side) => Math.max(side, 0) + 2 * margin,
  );
  const place = { x: left - margin, y: top - margin, width, height, rx: margin / 2 };
  return svg("rect", { class: kind, ...place }, svg("title", {}, title));
}

function lineList(page, boxes) {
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
    const light = (on) => () =>
      [row, boxes[number]].forEach((each) => each.classList.toggle("lit", on));
    for (const element of [row, boxes[number]]) {
      element.addEventListener("pointerenter", light(true));
      element.addEventListener("pointerleave", light(false));
    }
    row.addEventListener("focus", light(true));
    row.addEventListener("blur", light(false));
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
    next.focus();
  };
  return h("ol", { class: "lines", onkeydown }, rows);
}

/** `places` are the fields that stand on this page: {path, bbox, flagged}. */
export function pageView({ page, marks, places, emptyText, loadPicture }) {
  const rect = (bbox, kind, title) =>
    outline(bbox, page.width * (kind === "region" ? 0.008 : 0.004), kind, title);
  const boxes = page.lines.map((line) => rect(line.bbox, "line", line.text));
  const fields = new Map(
    places.map(({ path, bbox, flagged }) => [
      path,
      rect(bbox, flagged ? "field flagged" : "field", path),
    ]),
  );
  const picture = h("img", { alt: `Page ${page.index + 1}`, hidden: true });
  const failure = errorSlot();
  const overlay = svg(
    "svg",
    { viewBox: `0 0 ${page.width} ${page.height}`, "aria-hidden": "true" },
    page.regions.map((region) => rect(region.bbox, "region", region.label)),
    boxes,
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
