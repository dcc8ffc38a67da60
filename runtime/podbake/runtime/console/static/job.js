// A reading as a job of the pod's. The tab remembers its jobs, and so finds them after a reload.

import { api, pause } from "./api.js";
import { bytes } from "./format.js";

const ROUTE = "v1/ocr/jobs";
const PATIENCE_MS = 30_000;
const RETRY_MS = 1000;

/** The id of the job that is "running", or whose result is "shown". */
export const remembered = (role) => sessionStorage.getItem(`podbake-job-${role}`);

export function remember(role, id) {
  if (id) sessionStorage.setItem(`podbake-job-${role}`, id);
  else sessionStorage.removeItem(`podbake-job-${role}`);
}

export const fetchJob = (id) => api(`${ROUTE}/${id}`);

// A job that cannot be deleted expires by itself.
export const dropJob = (id) => api(`${ROUTE}/${id}`, { method: "DELETE" }).catch(() => {});

/** The job as it was when it stopped; null if the pod cannot be told. */
export const cancelJob = (id) =>
  api(`${ROUTE}/${id}/cancel`, { method: "POST", patience: PATIENCE_MS }).catch(() => null);

/** To fetch, a file that it cannot read and a pod that it cannot reach are the same failure. */
async function faultOf(file, mostBytes) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    return `${file.name} was changed, moved or deleted after it was chosen. Choose it again.`;
  }
  return file.size > mostBytes && `${file.name} is over the pod's limit of ${bytes(mostBytes)}.`;
}

export async function submitJob(file, options, mostBytes, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(options)) if (value) body.set(name, value);
  body.set("file", file);
  try {
    return await api(ROUTE, { method: "POST", body, signal });
  } catch (error) {
    const fault = error.status === 0 && (await faultOf(file, mostBytes));
    throw fault ? new Error(fault) : error;
  }
}

/** The finished job, or null once `signal` aborts. `onProgress` gets null while the pod is silent. */
export async function followJob(id, signal, onProgress) {
  while (!signal.aborted) {
    try {
      const job = await api(`${ROUTE}/${id}?wait=1`, { signal, patience: PATIENCE_MS });
      if (job.status !== "running") return job;
      onProgress(job);
    } catch (error) {
      if (signal.aborted) break;
      // Over 500, a proxy answers in the pod's place.
      if (error.status !== 0 && !(error.status > 500)) throw error;
      onProgress(null);
      await pause(RETRY_MS);
    }
  }
  return null;
}
