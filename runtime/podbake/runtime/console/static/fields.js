// The extracted fields, each with its verdict and a way to its place on the page.

import { badge, card, h } from "./dom.js";
import { count, isRaw } from "./format.js";

const VERDICTS = {
  not_found: ["not in the text", "bad"],
  approximate: ["differs", "warn"],
  derived: ["derived", ""],
};

function* leaves(value, steps = []) {
  if (isRaw(value)) return yield [steps, value.rawJSON];
  const children = value && typeof value === "object" ? Object.entries(value) : [];
  if (!children.length && steps.length) yield [steps, typeof value === "object" ? null : value];
  for (const [key, child] of children) {
    yield* leaves(child, [...steps, Array.isArray(value) ? Number(key) : key]);
  }
}

const pointer = (steps) =>
  steps.map((step) => `/${String(step).replaceAll("~", "~0").replaceAll("/", "~1")}`).join("");
const title = (steps) =>
  steps.map((step) => (typeof step === "number" ? step + 1 : step)).join(" › ");

function row(steps, value, structured, onPoint) {
  const path = pointer(steps);
  const source = structured.sources[path] ?? {};
  const rivals = structured.conflicts?.[path]?.slice(1);
  const remarks = [
    source.status === "approximate" && `The text says “${source.text}”.`,
    source.suggestion && `Perhaps ${source.suggestion}.`,
    rivals &&
      `Other parts of the document gave: ${rivals.map((rival) => JSON.stringify(rival)).join(", ")}.`,
  ];
  const place =
    source.page != null &&
    h(
      "button",
      {
        class: "chip",
        "aria-label": `Show ${title(steps)} on page ${source.page + 1}`,
        onclick: () => onPoint(path, source.page),
      },
      `p. ${source.page + 1}`,
    );
  return h(
    "div",
    { class: "value" },
    h("dt", {}, title(steps)),
    h(
      "dd",
      { dir: "auto" },
      value === null ? h("span", { class: "muted" }, "not stated") : String(value),
      remarks.filter(Boolean).map((remark) => h("small", {}, remark)),
    ),
    h(
      "dd",
      { class: "verdict" },
      VERDICTS[source.status] && badge(...VERDICTS[source.status]),
      source.format &&
        (source.valid ? badge("check digit holds", "good") : badge("check digit fails", "bad")),
      place,
    ),
  );
}

export function fieldsCard(structured, onPoint) {
  const { schema, fields, flagged = [], parts, _raw: raw } = structured;
  const faults = [structured._parse_error, structured._validation_error].filter(Boolean);
  const summary = [
    `Schema: ${schema}`,
    parts && `read in ${count(parts, "part")}`,
    flagged.length && `${flagged.length} to check`,
  ];
  return card(
    "Fields",
    h("p", { class: "aside" }, summary.filter(Boolean).join(" · ")),
    structured._note && h("p", { class: "notice warn" }, structured._note),
    h(
      "dl",
      { class: "values" },
      [...leaves(fields)].map(([steps, value]) => row(steps, value, structured, onPoint)),
    ),
    faults.map((fault) => h("p", { class: "notice bad" }, fault)),
    raw != null &&
      h(
        "details",
        { open: fields === null },
        h("summary", {}, "The model's reply"),
        h("pre", { tabindex: 0 }, raw),
      ),
  );
}
