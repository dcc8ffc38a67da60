// Signing in, and moving between the views. A view keeps its state while another is shown.

import { api, events, forgetToken, hasToken, pause, POLLING, setToken } from "./api.js";
import { attempt, errorSlot, h, labelled } from "./dom.js";
import { enginesView } from "./engines.js";
import { podView } from "./pod.js";
import { readView } from "./read.js";
import { schemasView } from "./schemas.js";

const POLL_MS = 2000;
// A view is {element, enter(), poll()}; poll is called while it is shown.
const views = { read: readView(), engines: enginesView(), schemas: schemasView(), pod: podView() };
const navigation = document.querySelector("nav");
const signOut = document.querySelector("#sign-out");
let current = null;

const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
const refusal = errorSlot();
const gate = h(
  "form",
  { class: "card gate", hidden: true, onsubmit: signIn },
  h("h1", {}, "Sign in to this pod"),
  labelled(
    "API token",
    token,
    "PODBAKE_API_TOKEN, or the token that the pod printed when it started.",
  ),
  refusal,
  h("button", { class: "primary" }, "Sign in"),
);

function display(view) {
  current = view;
  gate.hidden = Boolean(view);
  navigation.hidden = !view;
  signOut.hidden = !view || !hasToken();
  for (const other of Object.values(views)) other.element.hidden = other !== view;
}

function route() {
  const name = Object.keys(views).find((each) => `#${each}` === location.hash) ?? "read";
  for (const link of navigation.children) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · podbake`;
  }
  display(views[name]);
  current.enter?.();
  current.poll?.();
}

function askForToken() {
  if (!gate.hidden) return;
  display(null);
  token.focus();
}

async function signIn(event) {
  event.preventDefault();
  setToken(token.value.trim());
  await attempt(refusal, async () => {
    await api("v1/status").catch((error) => {
      forgetToken();
      throw error.status === 401 ? new Error("The pod refused this token.") : error;
    });
    token.value = "";
    navigate();
  });
}

function navigate() {
  route();
  current.element.querySelector("h1").focus();
}

for (const view of Object.values(views)) view.element.hidden = true;
document.querySelector("main").append(gate, ...Object.values(views).map((view) => view.element));
events.addEventListener("refused", askForToken);
addEventListener("hashchange", () => current && navigate());
signOut.addEventListener("click", () => {
  sessionStorage.clear();
  location.reload();
});

// Any other failure is shown by the view that needs the answer.
if (
  await api("v1/status", POLLING).then(
    () => true,
    (error) => error.status !== 401,
  )
)
  route();
for (;;) {
  await pause(POLL_MS);
  if (!document.hidden) await current?.poll?.();
}
