// A document that was read: one page at a time, beside its fields and its text.

import { request } from "./api.js";
import { badge, card, download, h, show } from "./dom.js";
import { fieldsCard } from "./fields.js";
import { count, pretty } from "./format.js";
import { pageView } from "./page.js";

const LAYERS = [
  ["line", "Lines"],
  ["field", "Fields"],
  ["region", "Regions"],
  ["stamp", "Stamps"],
  ["signature", "Signatures"],
];
const HIDDEN_AT_FIRST = "region";
const WARNINGS_SHOWN = 3;

function warningsOf(result) {
  const all = [
    ...(result.unread_pages ?? []).map(({ page, why }) => [
      "bad",
      `Page ${page + 1} was not read: ${why}`,
    ]),
    ...(result.unreadable
      ? [
          [
            "warn",
            `${count(result.unreadable.count, "character")} could not be read, and show as �.`,
          ],
        ]
      : []),
    ...(result.warnings ?? []).map((warning) => ["warn", warning]),
  ].map(([tone, text]) => h("p", { class: `notice ${tone}` }, text));
  const rest = all.splice(WARNINGS_SHOWN);
  return [all, rest.length > 0 && h("details", {}, h("summary", {}, `${rest.length} more`), rest)];
}

function downloads(result, filename) {
  const stem = filename.replace(/\.[^.]*$/, "") || "document";
  const button = (text, ending, content, type) =>
    h(
      "button",
      { "aria-label": `Download ${text}`, onclick: () => download(stem + ending, content(), type) },
      `↓ ${text}`,
    );
  return h(
    "div",
    { class: "actions" },
    button("Text", ".txt", () => result.text, "text/plain"),
    result.structured?.fields &&
      button("Fields", ".fields.json", () => pretty(result.structured.fields), "application/json"),
    button("JSON", ".json", () => pretty(result), "application/json"),
  );
}

function legend(viewer, present) {
  const toggle = ([kind, text]) => {
    const onchange = (event) => viewer.classList.toggle(`hide-${kind}`, !event.target.checked);
    return h(
      "label",
      { class: `layer ${kind}` },
      h("input", { type: "checkbox", checked: kind !== HIDDEN_AT_FIRST, onchange }),
      text,
    );
  };
  return h(
    "div",
    { class: "legend", role: "group", "aria-label": "Boxes" },
    LAYERS.filter(([kind]) => present[kind]).map(toggle),
  );
}

export function resultView(result, jobId, filename) {
  const { pages, stamps, signatures, structured } = result;
  const places = Object.entries(structured?.sources ?? {})
    .filter(([, source]) => source.bbox)
    .map(([path, source]) => ({ ...source, path, flagged: structured.flagged.includes(path) }));
  const viewer = h("div", { class: `viewer hide-${HIDDEN_AT_FIRST}` });
  const sheet = h("div", { class: "desk" });
  const text = h("div");
  const number = h("input", { type: "number", min: 1, max: pages.length, "aria-label": "Page" });
  const previous = h(
    "button",
    { "aria-label": "Previous page", onclick: () => turnTo(at - 1) },
    "‹",
  );
  const next = h("button", { "aria-label": "Next page", onclick: () => turnTo(at + 1) }, "›");
  let at, shown;

  function turnTo(wanted) {
    const index = Math.min(Math.max(Math.trunc(wanted) || 0, 0), pages.length - 1);
    number.value = index + 1;
    if (index === at) return;
    at = index;
    // Not `disabled`, which would drop the keyboard's focus at the last page.
    previous.ariaDisabled = at === 0;
    next.ariaDisabled = at === pages.length - 1;
    const marks = [...stamps, ...signatures].filter((mark) => mark.page === index);
    shown = pageView({
      page: pages[index],
      marks,
      places: places.filter((place) => place.page === index),
      emptyText:
        result.unread_pages?.find((unread) => unread.page === index)?.why ?? "This page is blank.",
      loadPicture: async () => (await request(`v1/ocr/jobs/${jobId}/pages/${index}/image`)).blob(),
    });
    show(sheet, shown.sheet);
    const found = marks.map(({ type, conf }) =>
      badge(conf == null ? type : `${type} ${Math.round(conf * 100)}%`, type),
    );
    show(text, found.length > 0 && h("p", { class: "marks" }, found), shown.text);
  }

  function point(path, page) {
    turnTo(page);
    shown.point(path);
  }

  number.addEventListener("change", () => turnTo(number.valueAsNumber - 1));
  turnTo(0);
  const present = {
    line: pages.some((page) => page.lines.length),
    region: pages.some((page) => page.regions.length),
    field: places.length,
    stamp: stamps.length,
    signature: signatures.length,
  };
  const pager = h(
    "div",
    { class: "pager", hidden: pages.length < 2 },
    previous,
    number,
    h("span", {}, `of ${pages.length}`),
    next,
  );
  show(viewer, h("div", { class: "bar" }, pager, legend(viewer, present)), sheet);
  const summary = [
    count(pages.length, "page"),
    result.engine,
    stamps.length && count(stamps.length, "stamp"),
    signatures.length && count(signatures.length, "signature"),
  ];
  return [
    h(
      "header",
      { class: "bar document" },
      h(
        "div",
        {},
        h("h2", {}, filename),
        h("p", { class: "muted" }, summary.filter(Boolean).join(" · ")),
      ),
      downloads(result, filename),
    ),
    warningsOf(result),
    h(
      "div",
      { class: "spread" },
      viewer,
      h("div", { class: "stack" }, structured && fieldsCard(structured, point), card("Text", text)),
    ),
  ];
}
