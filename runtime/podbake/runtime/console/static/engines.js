// Engines: what each is doing, its venv and that venv's build, and the settings.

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
  show,
  table,
  warningNotices,
} from "./dom.js";
import { bytes } from "./format.js";
import { settingsForms } from "./settings.js";

const TONES = {
  ready: "good",
  built: "good",
  loading: "warn",
  starting: "warn",
  building: "warn",
  failed: "bad",
};
const PLACES = {
  setting: "named by a setting",
  baked: "baked into the image",
  data: "in the data folder",
  home: "in the home folder",
};
const stateBadge = (state) => badge(state, TONES[state]);
const remark = (text, isFault) => text && h("small", { class: isFault && "fault" }, text);

export function enginesView() {
  let watched = null; // the venv whose log is shown

  const [pollError, buildError, settingsError] = [errorSlot(), errorSlot(), errorSlot()];
  const serverBuildError = errorSlot();
  const [overview, helpers, warnings] = [
    h("div"),
    h("div", { class: "pair" }),
    h("div", { class: "stack" }),
  ];
  const drawWarnings = drawer(warnings, warningNotices);
  const settings = settingsForms();
  const logTitle = h("h3");
  const log = h("pre", { class: "log", tabindex: 0, role: "log", "aria-label": "Build log" });
  const build = h("div", { hidden: true }, logTitle, log);

  function showBuild({ venv, state, log: text, error }) {
    const atEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
    show(logTitle, `The ${venv} venv `, stateBadge(state));
    const said = text || error || "No output yet.";
    if (log.textContent !== said) log.textContent = said;
    build.hidden = false;
    if (atEnd) log.scrollTop = log.scrollHeight;
  }

  const watch = (venv, starting) =>
    attempt(venv === "vllm" ? serverBuildError : buildError, async () => {
      showBuild(
        await (starting
          ? api(`v1/venvs/${venv}/build`, { method: "POST" })
          : api(`v1/venvs/${venv}/log`)),
      );
      watched = venv;
      log.focus();
      await poll();
    });

  function venvCell(name, found, canBuild = true) {
    if (!found) return h("span", { class: "muted" }, "needs none");
    const { venv, state, path, source } = found;
    if (state === "built") return [h("code", {}, path), remark(PLACES[source] ?? source)];
    if (!canBuild) return stateBadge(state);
    const button = (text, starting) =>
      h(
        "button",
        {
          "data-key": `${text} ${name}`,
          "aria-label": `${text}: the ${venv} venv`,
          onclick: () => watch(venv, starting),
        },
        text,
      );
    return h(
      "div",
      { class: "actions" },
      stateBadge(state),
      state !== "building" && button("Build", true),
      state !== "missing" && button("Log", false),
    );
  }

  const drawOverview = drawer(overview, ({ engines, default: preferred, canBuild }) =>
    table(
      "Engines",
      ["Engine", "State", "Instances", "VRAM", "Venv"],
      Object.entries(engines).map(([name, engine]) => [
        [h("strong", {}, name), " ", name === preferred && badge("default")],
        [stateBadge(engine.state), remark(engine.reason), remark(engine.error, true)],
        engine.running == null ? engine.instances : `${engine.running} of ${engine.instances}`,
        engine.vram ? bytes(engine.vram) : "–",
        engine.venv || engine.kind !== "model"
          ? venvCell(name, engine.venv, canBuild)
          : h("span", { class: "muted" }, "its model server's"),
      ]),
    ),
  );

  const drawHelpers = drawer(helpers, ({ detection = {}, servers = [], vllm }) => [
    card(
      "Detector",
      facts([
        ["State", detection.state && stateBadge(detection.state)],
        ["Mode", detection.mode],
        ["Weights", detection.weights ?? "none found"],
        ["VRAM", detection.vram ? bytes(detection.vram) : null],
      ]),
      remark(detection.error, true),
    ),
    card(
      "Model servers",
      servers.length
        ? table(
            "Model servers",
            ["Model", "State", "VRAM"],
            servers.map(({ name, state, error, vram }) => [
              name,
              [stateBadge(state), remark(error, true)],
              vram ? bytes(vram) : "–",
            ]),
          )
        : h("p", { class: "muted" }, "None is configured."),
      vllm.venv && facts([["vLLM's venv", venvCell("vllm", vllm)]]),
      serverBuildError,
    ),
  ]);

  const poll = () =>
    attempt(pollError, async () => {
      const described = await api("v1/ocr/engines", POLLING);
      // A fleet's gateway lists its pods' engines, and has no venvs of its own.
      const { log: _, ...vllm } = await api("v1/venvs/vllm/log", POLLING).catch(unlessAbsent);
      drawOverview({ ...described, canBuild: Boolean(vllm.venv) });
      drawHelpers({ ...described, vllm });
      if (watched) showBuild(await api(`v1/venvs/${watched}/log`, POLLING));
      drawWarnings((await health()).warnings);
    });

  const enter = () => attempt(settingsError, async () => settings.update(await api("v1/settings")));

  const element = h(
    "section",
    {},
    heading("Engines", "An engine loads at its first page."),
    h(
      "div",
      { class: "stack" },
      pollError,
      warnings,
      h("div", { class: "card" }, overview, buildError, build),
      helpers,
    ),
    h(
      "header",
      { class: "heading" },
      h("h2", {}, "Settings"),
      h("p", {}, "A saved value survives a restart, and wins over the pod's variables."),
    ),
    settingsError,
    settings.element,
  );
  return { element, enter, poll };
}
