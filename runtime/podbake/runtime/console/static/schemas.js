// Schemas: a picker, and one draft that the form, the builder and the raw JSON all edit.

import { api, events, jsonOf, request } from "./api.js";
import { fieldBuilder } from "./builder.js";
import { dialectOf, isObject } from "./dialects.js";
import { attempt, badge, card, errorSlot, h, heading, labelled, show } from "./dom.js";
import { parseJson, pretty } from "./format.js";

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
  let version = null; // its ETag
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
      const parsed = parseJson(raw.value);
      if (!isObject(parsed)) throw new Error("A schema file is a JSON object.");
      // A bare schema or template may be pasted as it is.
      draft = "schema" in parsed ? parsed : { ...draft, type: undefined, schema: parsed };
      jsonError.textContent = "";
      drawForm();
    } catch (error) {
      const isSyntax = error instanceof SyntaxError;
      jsonError.textContent = isSyntax ? `This is not JSON yet. ${error.message}.` : error.message;
    }
    form.disabled = raw.ariaInvalid = null;
    if (jsonError.textContent) form.disabled = raw.ariaInvalid = true;
    drawState();
  }

  function start(file, name, tag = null) {
    [opened, version] = [name, tag];
    raw.value = savedText = pretty(file);
    saveError.textContent = "";
    fromRaw();
    drawPicker();
  }

  async function startFrom(response) {
    const file = await jsonOf(response);
    start(file, file.name, response.headers.get("ETag"));
  }

  async function open(name) {
    const fault = listed.find((each) => each.name === name)?.error;
    await attempt(listError, async () =>
      fault ? start(blank(name), name) : startFrom(await request(address(name))),
    );
    if (fault) saveError.textContent = fault;
  }

  const refresh = () =>
    attempt(listError, async () => {
      listed = (await api(ROUTE)).schemas;
      drawPicker();
    });

  /** What the pod must hold under the draft's name: what was opened, or else nothing. */
  function condition() {
    if (String(draft.name).toLowerCase() !== opened?.toLowerCase()) return { "If-None-Match": "*" };
    return version ? { "If-Match": version } : {};
  }

  function save(event) {
    event.preventDefault();
    if (jsonError.textContent) return raw.focus();
    const post = (headers) => request(ROUTE, { method: "POST", json: draft, headers });
    attempt(saveError, async () => {
      const response = await post(condition()).catch((error) => {
        if (error.status !== 412) throw error;
        if (confirm(`${error.message}. Save yours in its place?`)) return post();
        throw new Error(`${error.message}. Yours is not saved: give it another name.`);
      });
      await refresh();
      await startFrom(response);
      drawState("Saved");
    });
  }

  async function remove() {
    let warning;
    await attempt(saveError, async () => {
      const { values } = await api("v1/settings");
      const isDefault = values["extract.default_schema"].toLowerCase() === opened.toLowerCase();
      const remark = isDefault ? " It is the default, for requests that name no schema." : "";
      if (!confirm(`Delete the schema “${opened}”?${remark}`)) return;
      ({ warning } = await api(address(opened), { method: "DELETE" }));
      await refresh();
      startNew();
    });
    if (warning) saveError.textContent = warning;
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
