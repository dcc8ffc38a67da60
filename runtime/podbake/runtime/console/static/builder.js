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

function fieldRow(dialect, field, { isTaken, changed, remove }) {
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
  name.addEventListener("input", () => {
    const wanted = name.value.trim();
    fault.textContent = !wanted
      ? "A field needs a name."
      : isTaken(wanted)
        ? "Another field has this name."
        : "";
    name.setCustomValidity(fault.textContent);
    name.ariaInvalid = Boolean(fault.textContent);
    if (fault.textContent) return;
    field.name = wanted;
    changed();
  });

  function draw() {
    const kind = dialect.kind(item());
    const kinds = h("select", {
      "aria-label": "Field type",
      "data-key": "kind",
      onchange: () => reshape(withItem(dialect.withKind(item(), kinds.value))),
    });
    setOptions(kinds, kind === "other" ? [...KINDS, ["other", "As in the JSON"]] : KINDS, kind);
    const description = h("input", {
      value: dialect.description(field.node),
      "aria-label": "Field description",
      placeholder: dialect.canDescribe(item()) && "What to look for",
      disabled: !dialect.canDescribe(item()),
      oninput: () => set(dialect.withDescription(field.node, description.value)),
    });
    const list = checkbox("List", dialect.isList(field.node), (on) =>
      reshape(on ? dialect.listOf(field.node) : dialect.unlisted(field.node)),
    );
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
  const rowOf = (field) =>
    fieldRow(dialect, field, {
      changed,
      isTaken: (name) => fields.some((other) => other !== field && other.name === name),
      remove(row) {
        fields.splice(fields.indexOf(field), 1);
        row.remove();
        adder.focus();
        changed();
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
