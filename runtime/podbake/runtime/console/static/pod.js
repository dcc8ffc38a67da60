// Pod: the queue, the GPU, the boot and what the image holds.

import { api, health, POLLING, unlessAbsent } from "./api.js";
import {
  attempt,
  badge,
  card,
  drawer,
  errorSlot,
  facts,
  h,
  heading,
  table,
  warningNotices,
} from "./dom.js";
import { bytes, count, duration } from "./format.js";

const figure = (name, value, note) =>
  h("div", { class: "card" }, h("dt", {}, name), h("dd", {}, value, h("small", {}, note)));

const grouped = (number) => number.toLocaleString("en");
const limit = (most) => (most ? `of at most ${grouped(most)}` : "no limit");

const STATES = {
  ready: ["Serving", "good"],
  loading: ["Loading", "warn"],
  draining: ["Draining", "warn"],
  unavailable: ["Not ready", "bad"],
};
const toned = (text, tone) => h("span", { class: `toned ${tone}` }, text);

function figures(status) {
  // The last numbers are not shown: they would pass for the present ones.
  if (!status) return figure("State", toned("Not answering", "bad"), "asked every few seconds");
  const { version, uptime_s: uptime, state, warnings, queue } = status;
  const said = state === "ready" && warnings.length ? ["Has faults", "warn"] : STATES[state];
  const arriving = queue.uploads ? `; ${count(queue.uploads, "upload")} arriving` : "";
  return [
    figure("State", toned(...said), `podbake ${version}`),
    figure("Up for", duration(uptime), "since it started"),
    figure("Pages queued", grouped(queue.pages), limit(queue.limit)),
    figure(
      "Documents",
      queue.documents,
      `in hand, ${count(queue.jobs, "job")} among them${arriving}`,
    ),
  ];
}

function phase(text) {
  const [, time, event] = /^\[boot (\S+)\] (.*)$/s.exec(text) ?? [null, "", text];
  return h("li", {}, h("code", {}, time), h("span", {}, event));
}

function venvDetails([name, venv]) {
  const wheels = venv.wheels.toSorted((one, other) => other.size - one.size);
  const size = wheels.reduce((sum, wheel) => sum + wheel.size, 0);
  const note = venv.baked
    ? `${count(wheels.length, "package")}, ${bytes(size)}`
    : "built at first use";
  const rows = wheels.map((wheel) => [
    wheel.name,
    wheel.version,
    bytes(wheel.size),
    h("code", { title: wheel.sha256 }, wheel.sha256.slice(0, 12)),
  ]);
  return h(
    "details",
    { class: "fold" },
    h("summary", {}, name, " ", h("span", { class: "muted" }, note)),
    venv.baked
      ? table(`Packages of ${name}`, ["Package", "Version", "Size", "SHA-256"], rows)
      : h("code", {}, venv.lock),
  );
}

const imageDetails = (manifest) =>
  manifest
    ? [
        facts([
          ["Profile", manifest.profile],
          ["Extends", manifest.extends.join(", ")],
          ["Base", manifest.base.source],
          ["Python", manifest.base.python],
          ["Baked by", `podbake ${manifest.podbake}`],
        ]),
        Object.entries(manifest.venvs).map(venvDetails),
      ]
    : h(
        "p",
        { class: "muted" },
        "This pod runs on a host, not in an image, so it has no manifest.",
      );

function gpuDetails({ card: gpu, hot, tenants }, release) {
  if (!tenants) return h("p", { class: "muted" }, "A gateway has no GPU; its pods may.");
  if (!gpu) return h("p", { class: "muted" }, "There is no GPU here. Engines run on the CPU.");
  const used = gpu.total - gpu.free;
  const rows = tenants.map(({ name, vram, resident, evictions }) => [
    name,
    bytes(vram),
    resident ? badge("loaded", "good") : badge("not loaded"),
    evictions,
  ]);
  return [
    facts([
      ["Card", gpu.name],
      ["Driver", gpu.driver],
      [
        "Memory",
        [
          `${bytes(used)} of ${bytes(gpu.total)}`,
          h("progress", { value: used, max: gpu.total, "aria-label": "GPU memory in use" }),
        ],
      ],
      ["Load", gpu.utilization != null && `${gpu.utilization}%`],
      [
        "Heat",
        gpu.temperature_c != null && [
          `${gpu.temperature_c} °C `,
          hot && badge("paused to cool", "warn"),
        ],
      ],
    ]),
    rows.length > 0 &&
      table("What holds GPU memory", ["Holder", "VRAM", "State", "Evictions"], rows),
    h(
      "div",
      { class: "actions" },
      h("button", { "data-key": "release", onclick: release }, "Release memory"),
    ),
  ];
}

export function podView() {
  const [statusError, gpuError, releaseError, imageError] = [
    errorSlot(),
    errorSlot(),
    errorSlot(),
    errorSlot(),
  ];
  const [numbers, boot, gpu, image] = [
    h("dl", { class: "figures" }),
    h("ol", { class: "phases" }),
    h("div"),
    h("div"),
  ];
  const release = () =>
    attempt(releaseError, () => api("v1/gpu/release", { method: "POST", json: {} }).then(poll));
  const warnings = h("div", { class: "stack" });
  const drawWarnings = drawer(warnings, warningNotices);
  const drawNumbers = drawer(numbers, figures);
  const drawBoot = drawer(boot, (phases) => phases.map(phase));
  const drawGpu = drawer(gpu, (status) => gpuDetails(status, release));
  const drawImage = drawer(image, imageDetails);

  async function poll() {
    let status = null;
    await attempt(statusError, async () => (status = await health()));
    drawNumbers(status);
    drawWarnings(status?.warnings ?? []);
    if (!status) return;
    drawBoot(status.phases);
    // A fleet's gateway has no such route, and no GPU.
    await attempt(gpuError, async () => drawGpu(await api("v1/gpu", POLLING).catch(unlessAbsent)));
  }

  const element = h(
    "section",
    {},
    heading("Pod", "What it runs on, and how busy it is."),
    h(
      "div",
      { class: "stack" },
      statusError,
      warnings,
      numbers,
      h("div", { class: "pair" }, card("Boot", boot), card("GPU", gpuError, gpu, releaseError)),
      card("Image", imageError, image),
    ),
  );
  return {
    element,
    poll,
    enter: () => attempt(imageError, async () => drawImage(await api("v1/manifest"))),
  };
}
