// Forms for the settings that the pod lets a client change, built from its description of them.

import { api } from "./api.js";
import {
  attempt,
  badge,
  card,
  errorSlot,
  h,
  labelled,
  setOptions,
  show,
  warningNotices,
} from "./dom.js";

const TITLES = { "": "Reading", detect: "Detection", extract: "Extraction", gpu: "GPU" };
const OPEN = ["", "detect", "extract"];
const sectionOf = (key) => key.split(".").slice(0, -1).join();

/** An input for this JSON Schema, and how to read it. Left empty, it gives null: the start-up value. */
function inputFor(described, value) {
  const schema = { ...described, ...described.anyOf?.find(({ type }) => type !== "null") };
  if (schema.type === "boolean") {
    const input = h("input", { type: "checkbox", checked: value });
    return [input, () => input.checked];
  }
  if (schema.enum) {
    const input = setOptions(
      h("select"),
      schema.enum.map((choice) => [choice]),
      value,
    );
    return [input, () => input.value];
  }
  if (["integer", "number"].includes(schema.type)) {
    const input = h("input", {
      type: "number",
      value,
      min: schema.minimum,
      max: schema.maximum,
      step: schema.type === "number" && "any",
    });
    return [input, () => (input.value === "" ? null : input.valueAsNumber)];
  }
  const isList = schema.type === "array";
  const input = h("input", { value: isList ? value.join(", ") : value, spellcheck: "false" });
  return [
    input,
    () => (isList ? input.value.split(/[\s,]+/).filter(Boolean) : input.value.trim() || null),
  ];
}

function sectionForm(section) {
  const controls = h("div", { class: "settings" });
  const warnings = h("div", { class: "stack" });
  const failure = errorSlot();
  const status = h("span", { class: "muted", role: "status" });
  const fields = new Map(); // by key: {input, read, was}, where `was` is the pod's value as JSON
  const typed = (key) => JSON.stringify(fields.get(key).read());
  const isEdited = (key) => fields.has(key) && typed(key) !== fields.get(key).was;

  const savedMark = (key, variable) =>
    h(
      "div",
      { class: "saved" },
      badge(variable ? `saved; wins over ${variable}` : "saved", variable ? "warn" : ""),
      h(
        "button",
        {
          type: "button",
          class: "chip",
          "aria-label": `Forget the saved ${key}`,
          onclick: () => send([[key, null]], "Back to the start-up value"),
        },
        "Forget",
      ),
    );

  /** An edit stays, unless `sent` holds it: then the pod's answer replaces it. */
  function update({ values, editable, saved }, sent = new Map()) {
    const isSwitch = (key) => typeof values[key] === "boolean";
    const control = (key) => {
      const [input, read] = inputFor(editable[key], values[key]);
      input.dataset.key = key;
      const kept = isEdited(key) && typed(key) !== sent.get(key) ? fields.get(key) : {};
      fields.set(key, { input, read, ...kept, was: JSON.stringify(read()) });
      const name = key.split(".").at(-1);
      const whole = labelled(name, fields.get(key).input, editable[key].description);
      if (key in saved) whole.append(savedMark(key, saved[key]));
      return whole;
    };
    // A kept input loses the focus as it moves, before `show` could see that it had it.
    const focused = controls.contains(document.activeElement) && document.activeElement.dataset.key;
    show(
      controls,
      Object.keys(editable)
        .filter((key) => sectionOf(key) === section)
        .toSorted((one, other) => isSwitch(one) - isSwitch(other))
        .map(control),
    );
    fields.get(focused)?.input.focus({ preventScroll: true });
  }

  async function send(changes, said) {
    const sent = new Map(changes.map(([key]) => [key, typed(key)]));
    status.textContent = "Saving, and trying the engine…";
    show(warnings);
    await attempt(failure, async () => {
      const reply = await api("v1/settings", {
        method: "PATCH",
        json: Object.fromEntries(changes),
      });
      update(reply, sent);
      show(warnings, warningNotices(reply.warnings));
      status.textContent = reply.warnings.length ? `${said}, with a warning` : said;
    });
    if (failure.textContent) status.textContent = "";
  }

  function save(event) {
    event.preventDefault();
    // Only what was changed, so that the rest goes on following the environment.
    send(
      [...fields].filter(([key]) => isEdited(key)).map(([key, { read }]) => [key, read()]),
      "Saved",
    );
  }

  const reset = () =>
    send(
      [...fields.keys()].map((key) => [key, null]),
      "Back to the start-up values",
    );
  const element = h(
    "form",
    { onsubmit: save, oninput: () => (status.textContent = "") },
    controls,
    failure,
    warnings,
    h(
      "div",
      { class: "actions" },
      h("button", { class: "primary" }, "Save"),
      h("button", { type: "button", class: "quiet", onclick: reset }, "Reset"),
      status,
    ),
  );
  return { element, update };
}

function textModelNote(values) {
  const where = values["extract.url"]
    ? "on an external server"
    : values["extract.model"] && "run by this pod";
  const model = where ? `${values["extract.model"] ?? "The model"} is ${where}. ` : "";
  return h(
    "p",
    { class: "muted" },
    `${model}PODBAKE_EXTRACT_URL and PODBAKE_EXTRACT_MODEL choose the text model at start-up.`,
  );
}

function cardsOf(forms, values) {
  const sections = [...forms.keys()];
  const folded = (section) =>
    h(
      "details",
      { class: "fold" },
      h("summary", {}, TITLES[section] ?? section),
      forms.get(section).element,
    );
  const opened = (section) =>
    card(
      TITLES[section],
      section === "extract" && textModelNote(values),
      forms.get(section).element,
    );
  return [
    OPEN.filter((section) => forms.has(section)).map(opened),
    card("More settings", sections.filter((section) => !OPEN.includes(section)).map(folded)),
  ];
}

/** The forms are made once, so that `update` costs no edit. */
export function settingsForms() {
  const element = h("div", { class: "stack" });
  const forms = new Map();
  function update(settings) {
    if (!forms.size) {
      for (const section of new Set(Object.keys(settings.editable).map(sectionOf)))
        forms.set(section, sectionForm(section));
      show(element, cardsOf(forms, settings.values));
    }
    for (const form of forms.values()) form.update(settings);
  }
  return { element, update };
}
