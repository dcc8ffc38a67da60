// Read: send a document as a job, follow it, and show what came back.

import { api, events } from "./api.js";
import { attempt, errorSlot, h, heading, labelled, setOptions, show } from "./dom.js";
import { bytes, count } from "./format.js";
import {
  cancelJob,
  dropJob,
  fetchJob,
  followJob,
  remember,
  remembered,
  submitJob,
} from "./job.js";
import { resultView } from "./result.js";

const DETECTION = [["off"], ["layout"], ["detector"], ["both"]];
const TEXT_LAYER = [
  ["", "default"],
  ["auto", "use"],
  ["off", "ignore"],
];

export function readView() {
  let file = null;
  let running = null; // the AbortController of the reading in hand
  let mostBytes = Infinity;
  let wantedSchema;

  const picker = h("input", {
    type: "file",
    accept: ".pdf,.heic,.heif,image/*",
    "aria-label": "Document",
    onchange: () => choose(picker.files),
  });
  const chosen = h(
    "span",
    {},
    h("strong", {}, "Drop a document, or choose one"),
    h("small", {}, "A PDF, a scan or a photograph"),
  );
  const dropZone = h("label", { class: "drop" }, picker, chosen);
  const [engine, detect, schema] = [h("select"), h("select"), h("select")];
  const textLayer = setOptions(h("select"), TEXT_LAYER);
  const pages = h("input", { placeholder: "all", title: "Such as 3, 2-5 or 1,4,7-" });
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

  function drop({ items, files }) {
    const entry = [...items].find(({ kind }) => kind === "file")?.webkitGetAsEntry();
    if (!entry?.isDirectory) return choose(files);
    failure.textContent = `${entry.name} is a folder. Drop one document; podbake batch reads folders.`;
  }

  function showStage(text, share) {
    stage.textContent = text;
    if (share) bar.value = share;
    else bar.removeAttribute("value");
  }

  function showProgress(job) {
    if (!job) return showStage("The pod does not answer. Still trying");
    if (job.stage === "extracting") return showStage("Extracting fields");
    const { pages_done: done, num_pages: all } = job;
    showStage(`Read ${done} of ${count(all, "page")}`, done / all);
  }

  const showResult = (job) => show(result, resultView(job.result, job.id, job.filename));

  /** What is shown gives way only to text, or to a reading that went well. */
  function keepOrDrop(id, job) {
    const earlier = remembered("shown");
    remember("running", null);
    if (!job?.result || (job.error && earlier && !job.result.text.trim())) return dropJob(id);
    remember("shown", id);
    showResult(job);
    if (earlier) dropJob(earlier);
  }

  async function follow(id, signal) {
    remember("running", id);
    const job = await followJob(id, signal, showProgress).catch((error) => {
      if (error.status !== 401) remember("running", null); // else it goes on after signing in
      throw error;
    });
    if (!job) showStage("Cancelling");
    keepOrDrop(id, job ?? (await cancelJob(id)));
    if (job?.error) throw new Error(job.error.detail);
  }

  async function run(firstStage, work) {
    running = new AbortController();
    showStage(firstStage);
    progress.hidden = false;
    start.ariaDisabled = true;
    await attempt(failure, () => work(running.signal));
    if (running.signal.aborted) {
      failure.textContent = "";
      start.focus();
    }
    progress.hidden = true;
    running = start.ariaDisabled = null;
  }

  function submit(event) {
    event.preventDefault();
    if (running) return;
    failure.textContent = file ? "" : "Choose a document first.";
    if (!file) return picker.focus();
    const options = {
      engine: engine.value,
      detect: detect.value,
      lang: lang.value.trim(),
      pages: pages.value.trim(),
      text_layer: textLayer.value,
      schema: schema.value,
      structured: schema.value && "true",
      markdown: "true",
    };
    run("Uploading", async (signal) => {
      const job = await submitJob(file, options, mostBytes, signal);
      showProgress(job);
      await follow(job.id, signal);
    });
  }

  /** After a reload: the result that was shown, and the reading that was in hand. */
  async function pickUp() {
    const [shown, inHand] = [remembered("shown"), remembered("running")];
    if (inHand && !running) run("Picking the reading up", (signal) => follow(inHand, signal));
    if (!shown || result.hasChildNodes()) return;
    try {
      const job = await fetchJob(shown);
      if (!result.hasChildNodes()) showResult(job);
    } catch (error) {
      if (error.status === 404 && remembered("shown") === shown) remember("shown", null);
    }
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
    mostBytes = values.max_upload_mb * 2 ** 20;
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
      labelled("Pages", pages),
      labelled("PDF's own text", textLayer),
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
      if (type === "drop") drop(event.dataTransfer);
    });
  }
  events.addEventListener("use-schema", (event) => (wantedSchema = event.detail));
  // Until the upload is over, the pod has no job to come back to.
  addEventListener(
    "beforeunload",
    (event) => running && !remembered("running") && event.preventDefault(),
  );
  return { element, enter: () => Promise.all([pickUp(), attempt(optionsError, loadOptions)]) };
}
