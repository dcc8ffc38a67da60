// Forms for the settings that the pod lets a client change, built from its description of them.

import { api } from "./api.js";
import { attempt, card, errorSlot, h, labelled, setOptions, show } from "./dom.js";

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

function sectionForm(section, settings) {
  const controls = h("div", { class: "settings" });
  const failure = errorSlot();
  const status = h("span", { class: "muted", role: "status" });
  let readers;

  function draw({ values, editable }) {
    readers = new Map();
    const isSwitch = (key) => typeof values[key] === "boolean";
    const control = (key) => {
      const [input, read] = inputFor(editable[key], values[key]);
      input.dataset.key = key;
      readers.set(key, { read, was: JSON.stringify(read()) });
      return labelled(key.split(".").at(-1), input, editable[key].description);
    };
    show(
      controls,
      Object.keys(editable)
        .filter((key) => sectionOf(key) === section)
        .toSorted((one, other) => isSwitch(one) - isSwitch(other))
        .map(control),
    );
  }

  function send(changes, said) {
    status.textContent = "";
    attempt(failure, async () => {
      draw(await api("v1/settings", { method: "PATCH", json: Object.fromEntries(changes) }));
      status.textContent = said;
    });
  }

  function save(event) {
    event.preventDefault();
    // Only what was changed, so that the rest goes on following the environment.
    const changed = [...readers].filter(([, { read, was }]) => JSON.stringify(read()) !== was);
    send(
      changed.map(([key, { read }]) => [key, read()]),
      "Saved",
    );
  }

  const reset = () =>
    send(
      [...readers.keys()].map((key) => [key, null]),
      "Back to the start-up values",
    );
  draw(settings);
  return h(
    "form",
    { onsubmit: save, oninput: () => (status.textContent = "") },
    controls,
    failure,
    h(
      "div",
      { class: "actions" },
      h("button", { class: "primary" }, "Save"),
      h("button", { type: "button", class: "quiet", onclick: reset }, "Reset"),
      status,
    ),
  );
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

export function settingsCards(settings) {
  const sections = [...new Set(Object.keys(settings.editable).map(sectionOf))];
  const folded = (section) =>
    h(
      "details",
      { class: "fold" },
      h("summary", {}, TITLES[section] ?? section),
      sectionForm(section, settings),
    );
  const opened = (section) =>
    card(
      TITLES[section],
      section === "extract" && textModelNote(settings.values),
      sectionForm(section, settings),
    );
  return [
    OPEN.filter((section) => sections.includes(section)).map(opened),
    card("More settings", sections.filter((section) => !OPEN.includes(section)).map(folded)),
  ];
}
