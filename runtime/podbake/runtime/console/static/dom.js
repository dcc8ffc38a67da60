// Building the page. Strings only ever become text nodes; the policy forbids parsing HTML.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

const nodes = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replace the content, keeping the keyboard's focus on the element with the same data-key. */
export function show(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...nodes(children));
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** A function that draws `render(data)` into `parent`, but only when the data has changed. */
export function drawer(parent, render) {
  let drawn;
  return (data) => {
    const next = JSON.stringify(data);
    if (next !== drawn) show(parent, render(data));
    drawn = next;
  };
}

let lastId = 0;

export function labelled(text, control, help) {
  control.id = `control-${++lastId}`;
  if (help) control.setAttribute("aria-describedby", `${control.id}-help`);
  return h(
    "div",
    { class: "control" },
    h("label", { for: control.id }, text),
    control,
    help && h("small", { id: `${control.id}-help` }, help),
  );
}

/** Options are [value, text, disabled]. The choice is kept if it is still offered. */
export function setOptions(select, options, chosen = select.value) {
  show(
    select,
    options.map(([value, text, disabled]) => h("option", { value, disabled }, text ?? value)),
  );
  if (options.some(([value, , disabled]) => value === chosen && !disabled)) select.value = chosen;
  return select;
}

/** A place for an error, to stand beside what can cause it. */
export const errorSlot = () => h("p", { class: "notice bad", role: "alert" });

export const warningNotices = (warnings) =>
  warnings.map((text) => h("p", { class: "notice warn", role: "alert" }, text));

/** Run an action, and put its failure in `slot`. */
export async function attempt(slot, action) {
  try {
    await action();
    slot.textContent = "";
  } catch (error) {
    if (slot.textContent !== error.message) slot.textContent = error.message;
  }
}

export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

export const heading = (title, about) =>
  h("header", { class: "heading" }, h("h1", { tabindex: -1 }, title), h("p", {}, about));

export const card = (title, ...children) =>
  h("section", { class: "card", "aria-label": title }, h("h2", {}, title), children);

export const facts = (rows) =>
  h(
    "dl",
    { class: "facts" },
    rows
      .filter(([, value]) => value || value === 0)
      .map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );

export const table = (label, columns, rows) =>
  h(
    "div",
    { class: "scroll", tabindex: 0, role: "group", "aria-label": label },
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          columns.map((name) => h("th", { scope: "col" }, name)),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((cells) =>
          h(
            "tr",
            {},
            cells.map((cell, at) => h("td", { "data-column": columns[at] }, h("div", {}, cell))),
          ),
        ),
      ),
    ),
  );

export function download(name, text, type) {
  const address = URL.createObjectURL(new Blob([text], { type }));
  h("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}
