// The address holds the whole view: `?filter=TEXT#TRACE_ID`.

import { allocationList, matching } from "./allocations.js";
import { chipCards, totals } from "./chips.js";
import { get, noteOutcome, onSignIn, showConnection } from "./daemon.js";
import { el, show, tag } from "./dom.js";
import { filterFor, hasId, idsOf } from "./filter.js";
import { traceView } from "./waterfalls.js";

const REFRESH_MILLISECONDS = 2000;
const HISTORY_OF_A_CHIP = 20;

const byId = (id) => document.getElementById(id);
const selected = () => location.hash.slice(1);
let latestRequest = 0;
let loaded = null; // the node, its history and its allocations
let trace = null;
let showsAll = false;
let scrollsToTrace = selected() !== "";

const currentFilter = () => filterFor(byId("filter").value, loaded.node.chips.map((chip) => chip.name));
const named = (id) => loaded.allocations.filter((each) => hasId(idsOf(each), id));

function setAddress(id) {
  const text = byId("filter").value.trim();
  const search = text && `?${new URLSearchParams({ filter: text })}`;
  if (id !== selected() || search !== location.search) history.replaceState(null, "", `./${search}${id && `#${id}`}`);
}

// Once chosen, an allocation stays. A short id, or that of a release, becomes the allocation's own.
function settleAddress() {
  const found = selected() ? named(selected()) : matching(loaded.allocations, currentFilter()).slice(0, 1);
  setAddress(found.length === 1 ? found[0].trace_id : selected());
}

function whyNoTrace(id) {
  const count = named(id).length;
  if (!id) return "An allocation’s waterfall appears here.";
  if (count > 1) return `${count} allocations have the id ${id}. Choose one from the list.`;
  if (count === 1) return "This waterfall has not been loaded yet.";
  return `Trace ${id} is not among the recent ones that this daemon keeps; look it up in your tracing backend.`;
}

// New rows above it must not push the focused row out of its list.
function keepInList(row) {
  const list = byId("allocations");
  const [inner, outer] = [row, list].map((each) => each.getBoundingClientRect());
  list.scrollTop += Math.max(inner.bottom - outer.bottom, 0) + Math.min(inner.top - list.firstChild.getBoundingClientRect().bottom, 0);
}

function render() {
  const { node, past, allocations } = loaded;
  const filter = currentFilter();
  document.title = `${node.node} · npu-observe`;
  if (node.driver === "containers") byId("filter").placeholder = "Filter by name, chip, state or id";
  show(byId("identity"), [
    el("h1", null, node.node),
    tag(node.driver === "none" ? "observing only" : node.driver),
    node.backend && (node.backend === "simulated" ? tag("simulated chips", "warn") : tag(node.backend)),
    el("span.muted", null, `npu-observe ${node.version}`),
  ]);
  const unsaved = past.saved ? [] : ["The history cannot be saved, so a restart would lose its latest entries."];
  show(byId("problems"), [...node.problems, ...unsaved].map((problem) => el("p.problem", null, problem)));
  show(byId("totals"), totals(node));
  show(byId("chips"), chipCards(node, past, filter));
  const row = document.querySelector("a.row:focus");
  const place = row?.offsetTop;
  const view = { filter, selected: selected(), focused: row?.dataset.key, showsAll, now: node.time };
  show(byId("allocations"), allocationList(allocations, view));
  if (row?.isConnected && row.offsetTop !== place) keepInList(row);
  const isLoaded = trace?.trace_id === selected();
  show(byId("trace"), isLoaded ? traceView(trace, filter) : [el("p.empty", null, whyNoTrace(selected()))]);
  byId("live").hidden = false;
}

async function refresh() {
  const request = ++latestRequest;
  try {
    const [node, past, { allocations }] = await Promise.all(["node", `history?limit=${HISTORY_OF_A_CHIP}`, "allocations"].map(get));
    if (request !== latestRequest) return;
    loaded = { node, past, allocations };
    settleAddress();
    const found = named(selected()).length === 1 ? await get(`allocations/${selected()}`) : null;
    if (request !== latestRequest) return;
    trace = found;
    noteOutcome(null);
  } catch (error) {
    if (request !== latestRequest) return;
    noteOutcome(error);
  }
  if (!loaded) return;
  render();
  if (scrollsToTrace) byId("trace").scrollIntoView({ block: "nearest" });
  scrollsToTrace = false;
}

const filterInAddress = () => new URLSearchParams(location.search).get("filter") ?? "";

byId("filter").value = filterInAddress();
byId("filter").addEventListener("input", () => {
  if (loaded) {
    const found = matching(loaded.allocations, currentFilter());
    setAddress((found.find((each) => each.trace_id === selected()) ?? found[0])?.trace_id ?? "");
    render();
  }
  refresh();
});
byId("allocations").addEventListener("click", ({ target }) => {
  if (target.id !== "show-all") return;
  showsAll = true;
  target.parentNode.previousSibling.focus(); // the button is about to go
  render();
});
// A click on the allocation that is already chosen changes no address.
byId("live").addEventListener("click", ({ target }) => {
  if (target.closest("a")?.hash === location.hash) byId("trace").scrollIntoView({ block: "nearest" });
});
window.addEventListener("popstate", () => {
  byId("filter").value = filterInAddress();
  scrollsToTrace = selected() !== "";
  refresh();
});
document.addEventListener("visibilitychange", () => {
  showConnection();
  if (!document.hidden) refresh();
});
onSignIn(refresh);
setInterval(showConnection, 1000);
history.scrollRestoration = "manual"; // a reload opens on what the address names

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, REFRESH_MILLISECONDS);
  }
}

poll();
