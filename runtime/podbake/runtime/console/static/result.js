// A document that was read: one page at a time, beside its fields and its text.

import { request } from "./api.js";
import { badge, card, download, h, show } from "./dom.js";
import { fieldsCard } from "./fields.js";
import { count, pretty } from "./format.js";
import { missedPrint, pageFacts, pageView } from "./page.js";

const LAYERS = [
  ["line", "Lines"],
  ["field", "Fields"],
  ["region", "Regions"],
  ["missed", "Unread print"],
  ["stamp", "Stamps"],
  ["signature", "Signatures"],
];
const HIDDEN_AT_FIRST = "region";
const WARNINGS_SHOWN = 3;

const pageButton = (index, turnTo) =>
  h(
    "button",
    { class: "chip", "aria-label": `Go to page ${index + 1}`, onclick: () => turnTo(index) },
    `p. ${index + 1}`,
  );

function warningsOf(result, turnTo) {
  const notice = (tone, text, index) =>
    h("p", { class: `notice ${tone}` }, text, index >= 0 && [" ", pageButton(index, turnTo)]);
  const lost = result.unreadable && count(result.unreadable.count, "character");
  const all = [
    (result.unread_pages ?? []).map(({ page, why }) =>
      notice("bad", `Page ${page + 1} was not read: ${why}`, page),
    ),
    lost ? notice("warn", `${lost} could not be read, and show as �.`) : [],
    (result.warnings ?? []).map((text) => notice("warn", text, /^Page (\d+):/.exec(text)?.[1] - 1)),
  ].flat();
  const rest = all.splice(WARNINGS_SHOWN);
  return [all, rest.length > 0 && h("details", {}, h("summary", {}, `${rest.length} more`), rest)];
}

/** The pod counts a page with marks or a picture, but no print, among the blank ones. */
function blankPages({ pages, blank_pages: indices }, turnTo) {
  const blank = new Set(indices);
  const empty = pages.filter(({ index }) => blank.has(index));
  const isMarked = (page) => page.notes?.some(({ code }) => code === "no_print");
  const list = (label, members) =>
    members.length > 0 &&
    h(
      "p",
      { class: "blanks", role: "group", "aria-label": label },
      `${label}:`,
      members.map(({ index }) => pageButton(index, turnTo)),
    );
  const bare = empty.filter((page) => !isMarked(page));
  return [list("Blank pages", bare), list("Pages without print", empty.filter(isMarked))];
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
    result.markdown != null && button("Markdown", ".md", () => result.markdown, "text/markdown"),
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
  // Pages keep their numbers when only some were read.
  const [first, last] = [pages[0].index + 1, pages.at(-1).index + 1];
  const number = h("input", { type: "number", min: first, max: last, "aria-label": "Page" });
  const stepper = (label, sign, step) =>
    h("button", { "aria-label": label, onclick: () => showPage(at + step) }, sign);
  const [previous, next] = [stepper("Previous page", "‹", -1), stepper("Next page", "›", 1)];
  let at, shown;

  /** To that page or, if it was not read, to the next in the same direction that was. */
  function turnTo(index) {
    if (index < pages[at].index) showPage(pages.findLastIndex((page) => page.index <= index));
    else showPage(index < last ? pages.findIndex((page) => page.index >= index) : Infinity);
  }

  function showPage(wanted) {
    const position = Math.min(Math.max(wanted, 0), pages.length - 1);
    const { index } = pages[position];
    number.value = index + 1;
    if (position === at) return;
    at = position;
    // Not `disabled`, which would drop the keyboard's focus at the last page.
    previous.ariaDisabled = at === 0;
    next.ariaDisabled = at === pages.length - 1;
    const marks = [...stamps, ...signatures].filter((mark) => mark.page === index);
    shown = pageView({
      page: pages[at],
      marks,
      places: places.filter((place) => place.page === index),
      emptyText:
        result.unread_pages?.find((unread) => unread.page === index)?.why ??
        (pages[at].notes?.length ? "This page has no text." : "This page is blank."),
      loadPicture: async () => (await request(`v1/ocr/jobs/${jobId}/pages/${index}/image`)).blob(),
    });
    show(sheet, shown.sheet);
    const found = marks.map(({ type, conf }) =>
      badge(conf == null ? type : `${type} ${Math.round(conf * 100)}%`, type),
    );
    show(text, pageFacts(pages[at], found), shown.text);
  }

  function point(path, page) {
    turnTo(page);
    shown.point(path);
  }

  number.addEventListener("change", () => turnTo((number.valueAsNumber || first) - 1));
  showPage(0);
  const present = {
    line: pages.some((page) => page.lines.length),
    region: pages.some((page) => page.regions.length),
    missed: pages.some((page) => missedPrint(page).length),
    field: places.length,
    stamp: stamps.length,
    signature: signatures.length,
  };
  const pager = h(
    "div",
    { class: "pager", hidden: pages.length < 2 },
    previous,
    number,
    h("span", {}, last === pages.length ? `of ${last}` : `(${pages.length} read)`),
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
    warningsOf(result, turnTo),
    blankPages(result, turnTo),
    h(
      "div",
      { class: "spread" },
      viewer,
      h("div", { class: "stack" }, structured && fieldsCard(structured, point), card("Text", text)),
    ),
  ];
}
