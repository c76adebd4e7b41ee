import { allocationList, matches, traceView } from "./allocations.js";
import { chipCards, totals } from "./chips.js";
import { el, show, tag } from "./dom.js";

const REFRESH_MILLISECONDS = 2000;
const TIMEOUT_MILLISECONDS = 5000;
const LISTED = 50;
const HISTORY_OF_A_CHIP = 20;

const byId = (id) => document.getElementById(id);
let latestRequest = 0;

async function get(path) {
  // Relative, for proxies that add a prefix; without the credentials that an address may hold.
  const url = new URL(`api/v1/${path}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
  if (response.status === 404 && path.startsWith("allocations/")) return null;
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

async function load() {
  const wanted = byId("filter").value.trim().toLowerCase();
  const [node, history, recent] = await Promise.all([
    get("node"),
    get(`history?limit=${HISTORY_OF_A_CHIP}`),
    get(wanted ? "allocations" : `allocations?limit=${LISTED}`),
  ]);
  const allocations = recent.allocations.filter((each) => matches(each, wanted));
  const selected = location.hash.match(/^#([0-9a-f]{32})$/)?.[1] ?? allocations[0]?.trace_id;
  return { wanted, node, history, allocations, selected, trace: selected && (await get(`allocations/${selected}`)) };
}

function render({ wanted, node, history, allocations, selected, trace }) {
  document.title = `${node.node} · npu-observe`;
  show(byId("identity"), [
    el("h1", null, node.node),
    tag(node.driver === "none" ? "observing only" : node.driver),
    node.backend && (node.backend === "simulated" ? tag("simulated chips", "warn") : tag(node.backend)),
    el("span.muted", null, `npu-observe ${node.version}`),
  ]);
  const unsaved = history.saved ? [] : ["The history cannot be saved, so a restart would lose its latest entries."];
  show(byId("problems"), [...node.problems, ...unsaved].map((problem) => el("p.problem", null, problem)));
  show(byId("totals"), totals(node));
  show(byId("chips"), chipCards(node, history, wanted));
  show(byId("allocations"), allocationList(allocations, selected, node.time));
  show(byId("trace"), traceView(trace, selected));
}

async function refresh() {
  const request = ++latestRequest;
  const view = await load().catch((error) => error);
  if (request !== latestRequest) return;
  const lost = view instanceof Error;
  byId("live").hidden = lost; // old figures would pass for current ones
  if (lost) show(byId("problems"), [el("p.problem", null, `The daemon does not answer (${view.message}). Still trying.`)]);
  else render(view);
}

byId("filter").addEventListener("input", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
window.addEventListener("hashchange", async () => {
  await refresh();
  byId("trace").scrollIntoView({ block: "nearest" });
});

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, REFRESH_MILLISECONDS);
  }
}

poll();
