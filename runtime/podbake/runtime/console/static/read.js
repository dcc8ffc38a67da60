// Read: send a document as a job, follow it, and show what came back.

import { api, events, pause } from "./api.js";
import { attempt, errorSlot, h, heading, labelled, setOptions, show } from "./dom.js";
import { bytes, count } from "./format.js";
import { resultView } from "./result.js";

const MISSED_POLLS = 5;
const DETECTION = [["off"], ["layout"], ["detector"], ["both"]];

// A job that cannot be deleted expires by itself.
const dropJob = (id) => api(`v1/ocr/jobs/${id}`, { method: "DELETE" }).catch(() => {});

async function follow(job, signal, onProgress) {
  for (let missed = 0; job.status === "running" && !signal.aborted;) {
    onProgress(job);
    try {
      job = await api(`v1/ocr/jobs/${job.id}?wait=1`, { signal });
      missed = 0;
    } catch (error) {
      const passing = error.status === 0 || error.status > 500;
      if (signal.aborted || !passing || ++missed > MISSED_POLLS) throw error;
      await pause(500 * missed);
    }
  }
  return job;
}

export function readView() {
  let file = null;
  let running = null; // the AbortController of the reading in hand
  let jobId = null;
  let wantedSchema;

  const picker = h("input", {
    type: "file",
    accept: ".pdf,image/*",
    "aria-label": "Document",
    onchange: () => choose(picker.files),
  });
  const chosen = h(
    "span",
    {},
    h("strong", {}, "Drop a document, or choose one"),
    h("small", {}, "PDF, PNG, JPEG or TIFF"),
  );
  const dropZone = h("label", { class: "drop" }, picker, chosen);
  const [engine, detect, schema] = [h("select"), h("select"), h("select")];
  const lang = h("input", { placeholder: "default", spellcheck: "false" });
  const [optionsError, failure] = [errorSlot(), errorSlot()];
  const bar = h("progress", { "aria-label": "Progress" });
  const stage = h("span", { role: "status" });
  const cancel = h(
    "button",
    { type: "button", class: "quiet", onclick: () => running.abort() },
    "Cancel",
  );
  const progress = h("div", { class: "progress", hidden: true }, bar, stage, cancel);
  const start = h("button", { class: "primary" }, "Read");
  const result = h("div", { class: "result" });

  function choose(files) {
    if (!files.length) return;
    failure.textContent =
      files.length > 1 ? "The console reads one document at a time; this is the first." : "";
    [file] = files;
    show(chosen, h("strong", {}, file.name), h("small", {}, bytes(file.size)));
    picker.value = ""; // so that the same file, once changed, can be chosen again
  }

  function showProgress({ stage: name, pages_done: done, num_pages: pages }) {
    stage.textContent =
      name === "extracting" ? "Extracting fields" : `Read ${done} of ${count(pages, "page")}`;
    if (name === "extracting" || !done) bar.removeAttribute("value");
    else bar.value = done / pages;
  }

  async function read(signal) {
    const body = new FormData();
    const options = {
      engine: engine.value,
      detect: detect.value,
      lang: lang.value.trim(),
      schema: schema.value,
      structured: schema.value && "true",
    };
    for (const [name, value] of Object.entries(options)) if (value) body.set(name, value);
    body.set("file", file);
    const { name } = file;
    if (jobId) dropJob(jobId);
    show(result);
    const submitted = await api("v1/ocr/jobs", { method: "POST", body, signal });
    jobId = submitted.id;
    const job = await follow(submitted, signal, showProgress);
    if (job.result) show(result, resultView(job.result, job.id, name));
    if (job.error) throw new Error(job.error.detail);
  }

  async function submit(event) {
    event.preventDefault();
    if (running) return;
    failure.textContent = file ? "" : "Choose a document first.";
    if (!file) return picker.focus();
    running = new AbortController();
    stage.textContent = "Uploading";
    bar.removeAttribute("value");
    progress.hidden = false;
    start.ariaDisabled = true;
    await attempt(failure, () => read(running.signal));
    if (running.signal.aborted) {
      failure.textContent = "";
      if (jobId) dropJob(jobId);
      jobId = null;
      start.focus();
    }
    progress.hidden = true;
    running = start.ariaDisabled = null;
  }

  async function loadOptions() {
    // A fleet's gateway may have no list of engines; its default still reads.
    const listing = api("v1/ocr/engines").catch(() => ({ engines: {} }));
    const [{ engines }, { schemas }, { values }] = await Promise.all([
      listing,
      api("v1/ocr/schemas"),
      api("v1/settings"),
    ]);
    const engineOption = ([name, { state }]) => [
      name,
      ["disabled", "missing"].includes(state) ? `${name} (${state})` : name,
    ];
    setOptions(engine, [
      ["", `${values.default_engine} (default)`],
      ...Object.entries(engines).map(engineOption),
    ]);
    setOptions(detect, [["", `${values["detect.mode"]} (default)`], ...DETECTION]);
    setOptions(
      schema,
      [["", "none"], ["auto"], ...schemas.map(({ name, error }) => [name, name, Boolean(error)])],
      wantedSchema,
    );
    wantedSchema = undefined;
  }

  const form = h(
    "form",
    { class: "card", onsubmit: submit },
    h(
      "div",
      { class: "order" },
      dropZone,
      labelled("Engine", engine),
      labelled("Detection", detect),
      labelled("Schema", schema),
      labelled("Language", lang),
      start,
    ),
    optionsError,
    failure,
    progress,
  );
  const element = h(
    "section",
    {},
    heading("Read", "See what the pod makes of a document."),
    form,
    result,
  );

  // Anywhere on the page: a near miss would make the browser leave for the file.
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      if (element.hidden || !event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      dropZone.classList.toggle("over", type === "dragover");
      if (type === "drop") choose(event.dataTransfer.files);
    });
  }
  events.addEventListener("use-schema", (event) => (wantedSchema = event.detail));
  return { element, enter: () => attempt(optionsError, loadOptions) };
}
