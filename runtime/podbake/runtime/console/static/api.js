// The pod's API. The token lives in this tab's session storage and travels only in a header.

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

export async function request(path, { method = "GET", json, body, signal } = {}) {
  const headers = {};
  if (hasToken()) {
    // A header carries bytes, and fetch takes each character for one.
    const encoded = new TextEncoder().encode(sessionStorage.getItem(TOKEN));
    headers.Authorization = `Bearer ${String.fromCharCode(...encoded)}`;
  }
  if (json !== undefined) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(json);
  }
  const address = new URL(`../${path}`, import.meta.url);
  const response = await fetch(address, { method, headers, body, signal }).catch(() => {
    throw new ApiError("The pod does not answer. Check that it is running.", 0);
  });
  if (response.ok) return response;
  if (response.status === 401) events.dispatchEvent(new Event("refused"));
  throw new ApiError(await complaint(response), response.status);
}

export async function api(path, options) {
  const response = await request(path, options);
  return response.status === 204 ? null : response.json();
}

/** For `catch`: a route that this server lacks gives an empty answer. */
export const unlessAbsent = (error) => (error.status === 404 ? {} : Promise.reject(error));

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
