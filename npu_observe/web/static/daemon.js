// Reads the API of the daemon or the controller, and tells the reader when that fails or the figures are old.

import { age } from "./dom.js";

// The controller makes its view less often in a large fleet, so its page sets longer times.
const { server = "daemon", timeoutSeconds = 5, staleSeconds = 5 } = document.body.dataset;

const byId = (id) => document.getElementById(id);
// With this header, the daemon does not make the browser open a prompt of its own.
const headers = { "X-Requested-With": "npu-observe" };
let loadedAt = null;
let failure = null;

// Null if there is no such thing.
export async function get(path) {
  // Relative, for proxies that add a prefix; without the credentials that an address may hold.
  const url = new URL(`api/v1/${path}`, location.origin + location.pathname);
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(timeoutSeconds * 1000) });
  if (response.status === 404 && path.startsWith("allocations/")) return null;
  if (response.ok) return response.json();
  const reason = response.status === 503 ? (await response.json().catch(() => null))?.error : null;
  throw Object.assign(new Error(`HTTP ${response.status}`), { status: response.status, reason });
}

function cause() {
  if (!failure) return `Waiting for the ${server}.`;
  if (failure.status === 401) return `You are signed out: the ${server} does not accept the token.`;
  if (failure.status === 403) return `The ${server} refuses this browser (HTTP 403). It may want a client certificate.`;
  if (failure.reason) return `The ${server} has no current view: ${failure.reason}. Still trying.`;
  return `The ${server} does not answer (${failure.name === "TimeoutError" ? "timed out" : failure.message}). Still trying.`;
}

// Old figures stay in place, so that scrolling and focus do. They turn grey, under their age.
export function showConnection() {
  const seconds = loadedAt && (Date.now() - loadedAt) / 1000;
  const isStale = failure != null || seconds > staleSeconds;
  const status = byId("outage").firstChild;
  if (status.textContent !== cause()) status.textContent = cause(); // a screen reader repeats each change
  byId("age").textContent = loadedAt ? `The figures below are from ${age(seconds)}.` : "";
  byId("outage").hidden = !isStale;
  for (const id of ["live", "problems"]) byId(id).classList.toggle("stale", isStale);
}

// `error` is null after a load that worked.
export function noteOutcome(error) {
  failure = error;
  if (!error) loadedAt = Date.now();
  if (!error || error.status === 401) byId("sign-in").hidden = !error;
  showConnection();
}

export function onSignIn(refresh) {
  byId("sign-in").addEventListener("submit", async (event) => {
    event.preventDefault();
    const box = byId("token");
    headers["X-Npu-Observe-Token"] = box.value.trim();
    await refresh();
    if (!failure) box.value = "";
    else if (failure.status === 401) box.setCustomValidity(`The ${server} does not accept this token either.`);
    if (failure) box.reportValidity();
    box.setCustomValidity("");
  });
}
