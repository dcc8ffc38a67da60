// Schemas: a picker, and one draft that the form, the builder and the raw JSON all edit.

import { api, events } from "./api.js";
import { fieldBuilder } from "./builder.js";
import { dialectOf, isObject } from "./dialects.js";
import { attempt, badge, card, errorSlot, h, heading, labelled, show } from "./dom.js";
import { pretty } from "./format.js";

const ROUTE = "v1/ocr/schemas";
const address = (name) => `${ROUTE}/${encodeURIComponent(name)}`;
const blank = (name = "") => ({
  name,
  description: "",
  language: "",
  type: "jsonschema",
  prompt_hint: "",
  schema: { type: "object", properties: {} },
});

export function schemasView() {
  let listed = [];
  let opened = null; // the name of the stored schema that the draft came from
  let draft, savedText;

  const picker = h("ul", { class: "picker" });
  const [listError, jsonError, saveError] = [errorSlot(), errorSlot(), errorSlot()];
  const status = h("span", { class: "muted", role: "status" });
  const raw = h("textarea", {
    class: "code",
    rows: 16,
    spellcheck: "false",
    "aria-label": "Raw JSON",
    oninput: fromRaw,
  });
  const builder = h("div");
  const inputs = {
    name: h("input", { class: "code", spellcheck: "false" }),
    language: h("input", { placeholder: "any" }),
    description: h("input"),
    prompt_hint: h("input", { placeholder: "Anything that the model should know" }),
  };
  for (const [key, input] of Object.entries(inputs))
    input.addEventListener("input", () => edit({ [key]: input.value }));
  const form = h(
    "fieldset",
    {},
    h(
      "div",
      { class: "about" },
      labelled("Name", inputs.name),
      labelled("Language", inputs.language),
      labelled("Description", inputs.description),
      labelled("Hint", inputs.prompt_hint),
    ),
    h("h3", {}, "Fields"),
    builder,
  );
  const deleter = h("button", { type: "button", class: "danger", onclick: remove }, "Delete");
  const user = h("button", { type: "button", onclick: use }, "Read with it");

  const entry = () => listed.find((each) => each.name === opened);
  const isChanged = () => raw.value !== savedText;
  const mayLeave = () => !isChanged() || confirm("Discard the changes to this schema?");

  function drawState(said) {
    const builtIn = entry()?.source === "builtin";
    status.textContent =
      said ??
      (isChanged() ? "Not saved yet" : builtIn ? "Built in; saving makes a copy of your own" : "");
    deleter.hidden = !entry() || builtIn;
    user.hidden = !entry() || isChanged();
  }

  function drawForm() {
    for (const [key, input] of Object.entries(inputs)) input.value = draft[key] ?? "";
    const dialect = dialectOf(draft);
    const isList = dialect.isList(draft.schema);
    const group = () => (isList ? dialect.item(draft.schema) : draft.schema);
    const onChange = (changed) =>
      edit({ schema: isList ? dialect.withItem(draft.schema, changed) : changed });
    show(
      builder,
      isObject(group())
        ? fieldBuilder(dialect, group, onChange)
        : h("p", { class: "empty" }, "This schema has no named fields. Edit it as JSON."),
    );
  }

  function drawPicker() {
    const item = ({ name, description, source, error }) =>
      h(
        "button",
        {
          "aria-current": name === opened && "true",
          "data-key": name,
          onclick: () => mayLeave() && open(name),
        },
        h("span", { class: "name" }, name),
        error ? badge("broken", "bad") : source === "builtin" && badge("built in"),
        h("small", {}, description),
      );
    show(
      picker,
      listed.map((each) => h("li", {}, item(each))),
    );
  }

  function edit(change) {
    draft = { ...draft, ...change };
    raw.value = pretty(draft);
    drawState();
  }

  function fromRaw() {
    try {
      const parsed = JSON.parse(raw.value);
      if (!isObject(parsed)) throw new Error("A schema file is a JSON object.");
      // A bare schema or template may be pasted as it is.
      draft = "schema" in parsed ? parsed : { ...draft, type: undefined, schema: parsed };
      jsonError.textContent = "";
      drawForm();
    } catch (error) {
      jsonError.textContent = error.message;
    }
    form.disabled = raw.ariaInvalid = null;
    if (jsonError.textContent) form.disabled = raw.ariaInvalid = true;
    drawState();
  }

  function start(file, name) {
    opened = name;
    raw.value = savedText = pretty(file);
    saveError.textContent = "";
    fromRaw();
    drawPicker();
  }

  async function open(name) {
    const fault = listed.find((each) => each.name === name)?.error;
    await attempt(listError, async () =>
      start(fault ? blank(name) : await api(address(name)), name),
    );
    if (fault) saveError.textContent = fault;
  }

  const refresh = () =>
    attempt(listError, async () => {
      listed = (await api(ROUTE)).schemas;
      drawPicker();
    });

  function save(event) {
    event.preventDefault();
    if (jsonError.textContent) return raw.focus();
    const wanted = String(draft.name).toLowerCase();
    const other = listed.find(({ name }) => name !== opened && name.toLowerCase() === wanted);
    if (other && !confirm(`Replace the schema “${other.name}”?`)) return;
    attempt(saveError, async () => {
      const stored = await api(ROUTE, { method: "POST", json: draft });
      await refresh();
      start(stored, stored.name);
      drawState("Saved");
    });
  }

  function remove() {
    if (!confirm(`Delete the schema “${opened}”?`)) return;
    attempt(saveError, async () => {
      await api(address(opened), { method: "DELETE" });
      await refresh();
      startNew();
    });
  }

  function startNew() {
    start(blank(), null);
    inputs.name.focus();
  }

  function use() {
    events.dispatchEvent(new CustomEvent("use-schema", { detail: opened }));
    location.hash = "read";
  }

  addEventListener("beforeunload", (event) => isChanged() && event.preventDefault());
  start(blank(), null);
  const actions = h(
    "div",
    { class: "actions" },
    h("button", { class: "primary" }, "Save"),
    user,
    deleter,
    status,
  );
  return {
    enter: refresh,
    element: h(
      "section",
      {},
      heading("Schemas", "Say which fields to take from a document."),
      h(
        "div",
        { class: "workbench" },
        h(
          "div",
          { class: "stack" },
          h("button", { onclick: () => mayLeave() && startNew() }, "+ New schema"),
          listError,
          picker,
        ),
        h(
          "form",
          { class: "stack", onsubmit: save },
          card("Schema", form, saveError, actions),
          card("JSON", jsonError, raw),
        ),
      ),
    ),
  };
}
