// The field builder: a row for each field, nested for groups. It reports every change at once.

import { KINDS } from "./dialects.js";
import { h, setOptions, show } from "./dom.js";

const checkbox = (text, checked, onChange) =>
  h(
    "label",
    { class: "check" },
    h("input", {
      type: "checkbox",
      checked,
      "data-key": text,
      onchange: (event) => onChange(event.target.checked),
    }),
    text,
  );

function fieldRow(dialect, field, { rename, changed, remove }) {
  const row = h("li");
  const item = () => (dialect.isList(field.node) ? dialect.item(field.node) : field.node);
  const withItem = (value) =>
    dialect.isList(field.node) ? dialect.withItem(field.node, value) : value;
  const set = (node) => {
    field.node = node;
    changed();
  };
  const reshape = (node) => {
    set(field.required ? dialect.withRequired(node, true) : node);
    draw();
  };

  const fault = h("small", { class: "fault", role: "alert" });
  const name = h("input", {
    value: field.name,
    "aria-label": "Field name",
    placeholder: "name",
    class: "code",
    spellcheck: "false",
  });
  name.addEventListener("input", () => rename(name.value.trim()));
  field.showFault = (text) => {
    fault.textContent = text;
    name.setCustomValidity(text);
    name.ariaInvalid = Boolean(text);
  };

  // What the field was under each type that it has had, and as a list, for the way back.
  const earlier = new Map();
  let earlierList;

  function changeKind(kind) {
    const from = item();
    earlier.set(dialect.kind(from), from);
    let to = earlier.get(kind) ?? dialect.withKind(from, kind);
    if (earlier.has(kind) && dialect.canDescribe(from) && dialect.canDescribe(to))
      to = dialect.withDescription(to, dialect.description(from));
    reshape(withItem(to));
  }

  function changeList(on) {
    if (!on) return reshape(dialect.unlisted((earlierList = field.node)));
    const list = dialect.listOf(field.node);
    reshape(earlierList ? dialect.relisted(earlierList, list) : list);
  }

  function draw() {
    const kind = dialect.kind(item());
    const kinds = h("select", {
      "aria-label": "Field type",
      "data-key": "kind",
      onchange: () => changeKind(kinds.value),
    });
    const wasOther = kind === "other" || earlier.has("other");
    setOptions(kinds, wasOther ? [...KINDS, ["other", "As in the JSON"]] : KINDS, kind);
    const description = h("input", {
      value: dialect.description(field.node),
      "aria-label": "Field description",
      placeholder: dialect.canDescribe(item()) && "What to look for",
      disabled: !dialect.canDescribe(item()),
      oninput: () => set(dialect.withDescription(field.node, description.value)),
    });
    const list = checkbox("List", dialect.isList(field.node), changeList);
    const required =
      dialect.canRequire &&
      checkbox("Required", field.required, (on) => {
        field.required = on;
        set(dialect.withRequired(field.node, on));
      });
    const removal = h(
      "button",
      {
        type: "button",
        class: "quiet remove",
        "aria-label": "Remove field",
        onclick: () => remove(row),
      },
      "×",
    );
    show(
      row,
      h(
        "div",
        { class: "field-row" },
        name,
        kinds,
        description,
        h("div", { class: "flags" }, list, required),
        removal,
      ),
      fault,
      kind === "object" && fieldBuilder(dialect, item, (group) => set(withItem(group))),
    );
  }

  draw();
  return row;
}

/** `group()` gives the current object whose fields are edited; `onChange` gets its successor. */
export function fieldBuilder(dialect, group, onChange) {
  const fields = dialect.fields(group());
  const changed = () => onChange(dialect.withFields(group(), fields));

  /** A field takes the name typed for it once that is free, which another's change may bring. */
  function settleNames() {
    const typed = (field) => field.typed ?? field.name;
    const waits = (field) => typed(field) !== field.name;
    const isFree = (name) => name && !fields.some((field) => field.name === name);
    const wanted = fields.map(typed);
    // All at once where possible: two fields may be swapping names.
    if (wanted.every(Boolean) && new Set(wanted).size === fields.length)
      for (const field of fields) field.name = typed(field);
    for (let next; (next = fields.find((field) => isFree(typed(field))));) next.name = typed(next);
    for (const field of fields) {
      const fault = typed(field) ? "Another field has this name." : "A field needs a name.";
      field.showFault(waits(field) ? fault : "");
    }
    changed();
  }

  const rowOf = (field) =>
    fieldRow(dialect, field, {
      changed,
      rename(name) {
        field.typed = name;
        settleNames();
      },
      remove(row) {
        fields.splice(fields.indexOf(field), 1);
        row.remove();
        adder.focus();
        settleNames();
      },
    });
  const rows = h("ul", {}, fields.map(rowOf));
  const adder = h("button", { type: "button", class: "quiet add", onclick: add }, "+ Add field");

  function add() {
    let number = fields.length + 1;
    while (fields.some((field) => field.name === `field_${number}`)) number += 1;
    fields.push({ name: `field_${number}`, node: dialect.blank() });
    const name = rows.appendChild(rowOf(fields.at(-1))).querySelector("input");
    name.focus();
    name.select();
    changed();
  }

  return h("div", { class: "builder" }, rows, adder);
}
