// The pod's API. The token lives in this tab's session storage and travels only in a header.

import { parseJson } from "./format.js";

const TOKEN = "podbake-token";

/** "refused" when the token is wrong or missing; "use-schema" to read with one. */
export const events = new EventTarget();

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status; // 0 when the pod did not answer
  }
}

async function complaint(response) {
  const body = await response.json().catch(() => ({}));
  const detail = body.detail ?? body.error?.message ?? `The pod answered ${response.status}.`;
  return Array.isArray(detail)
    ? detail.map(({ loc, msg }) => `${loc.at(-1)}: ${msg}`).join("; ")
    : detail;
}

const unanswered = () => {
  throw new ApiError("The pod does not answer. Check that it is running.", 0);
};

/** `patience` is for polls, in milliseconds: a pod that hangs is silent, not refusing. */
export async function send(path, { method = "GET", json, body, signal, patience, ...more } = {}) {
  const headers = { ...more.headers };
  if (hasToken()) {
    // A header carries bytes, and fetch takes each character for one.
    const encoded = new TextEncoder().encode(sessionStorage.getItem(TOKEN));
    headers.Authorization = `Bearer ${String.fromCharCode(...encoded)}`;
  }
  if (json !== undefined) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(json);
  }
  const late = new AbortController();
  const timer = patience && setTimeout(() => late.abort(), patience);
  return fetch(new URL(`../${path}`, import.meta.url), {
    method,
    headers,
    body,
    cache: "no-store",
    signal: signal ? AbortSignal.any([signal, late.signal]) : late.signal,
  })
    .catch(unanswered)
    .finally(() => clearTimeout(timer));
}

export async function request(path, options) {
  const response = await send(path, options);
  if (response.ok) return response;
  if (response.status === 401) events.dispatchEvent(new Event("refused"));
  throw new ApiError(await complaint(response), response.status);
}

export const jsonOf = async (response) => parseJson(await response.text().catch(unanswered));

export const api = async (path, options) => jsonOf(await request(path, options));

/** The options of a request that is repeated every few seconds. */
export const POLLING = { patience: 8000 };

/** The pod's status, with its `state` from /readyz and, in `warnings`, why reads would fail. */
export async function health() {
  const [status, { state, reason }] = await Promise.all([
    api("v1/status", POLLING),
    send("readyz", POLLING).then(jsonOf).catch(unanswered),
  ]);
  const unready = reason ? [`The default engine cannot read. ${reason}`] : [];
  return { ...status, state, warnings: [...unready, ...status.warnings] };
}

/** For `catch`: a route that this server lacks gives an empty answer. */
export const unlessAbsent = (error) => (error.status === 404 ? {} : Promise.reject(error));

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
