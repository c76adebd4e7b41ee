import { get, noteOutcome, onSignIn, showConnection } from "./daemon.js";
import { counted, el, show, tag } from "./dom.js";
import { MOST_NAMED_NODES, STATES, details, groupsByChip, holderName, lasted, legend, nodeLink, tiles } from "./fleet_map.js";

const REFRESH_MILLISECONDS = 2000;
const MOST_ROWS = 200;
const TONES = { error: "bad", warning: "warn", unhealthy: "bad", cordoned: "warn", withheld: "warn", unknown: "warn" };
const PHASE_TONES = { Running: "good", Succeeded: "", Suspended: "", Failed: "bad", Recovering: "bad" };

const byId = (id) => document.getElementById(id);
let fleet = null;

function rows(items, row, none) {
  if (items == null) return [el("p.empty", null, "The controller has no right to read these.")];
  if (!items.length) return [el("p.empty", null, byId("filter").value.trim() ? "Nothing matches the filter." : none)];
  const hidden = items.length - MOST_ROWS;
  return [...items.slice(0, MOST_ROWS).map(row), hidden > 0 && el("p.empty", null, `The filter finds the other ${hidden}.`)];
}

function totals({ counts, nodes }) {
  const total = (name, value, tone, note) =>
    el("div.card", null, el("dt", null, name), el(`dd.${tone}`, null, value, note && el("small", null, note)));
  return [
    total("Chips", counts?.total ?? "unknown", "", ` on ${counted(nodes.length, "node")}`),
    ...(counts ? STATES : []).map((state) => total(state[0].toUpperCase() + state.slice(1), counts[state], (counts[state] && TONES[state]) || "")),
  ];
}

function problemRow({ severity, nodes, devices, group, message, since }) {
  const links = nodes.slice(0, 3).map((name, index) => [index > 0 && ", ", el("a", { href: nodeLink(name) }, name)]);
  const chips = devices.length > 2 ? counted(devices.length, "chip") : devices.join(", ");
  const where = group ?? [links, nodes.length > 3 && ` and ${nodes.length - 3} more`, ` ${chips}`];
  return el(
    "div.entry",
    null,
    el("b", null, where),
    el(`span.verdict.${TONES[severity]}`, null, message),
    el("span.figure", null, lasted(since, fleet.time)),
  );
}

function modelRow({ model, counts, fits }) {
  const [first, ...others] = fits;
  return el(
    "div.entry",
    null,
    el("div.line", null, el("b", null, model ?? "Unknown model"), el("span.muted", null, `${counts.free} of ${counts.total} free`)),
    el("div", null, first ? `${counted(first.pods, "pod")} of ${counted(first.chips_per_pod, "chip")}` : "No whole chip is free"),
    el("small", null, others.map((each) => `or ${each.pods} of ${each.chips_per_pod}`).join(", ")),
  );
}

function waitingRow({ namespace, name, verdict, cause, message, fix, since }) {
  const tone = { blocked: "warn", "cannot-start": "bad" }[verdict] ?? "";
  return el(
    "div.entry",
    null,
    el("b", null, el("span.muted", null, `${namespace}/`), name),
    el("span", null, tag(cause ?? verdict, tone), " ", message, fix && el("small", null, `Fix: ${fix}`)),
    el("span.figure", null, lasted(since, fleet.time)),
  );
}

function groupRow({ namespace, name, phase, message, size, running, restarts, since, members }) {
  const nodes = [...new Set(members.map((each) => each.node).filter(Boolean))];
  const links = nodes.slice(0, 8).map((node) => [" ", el("a", { href: nodeLink(node) }, node)]);
  return el(
    "div.entry",
    null,
    el(
      "div.line",
      null,
      el("b.name", null, el("span.muted", null, `${namespace}/`), name),
      tag(phase, PHASE_TONES[phase] ?? "warn"),
      el("span.muted", null, lasted(since, fleet.time)),
    ),
    el("div", null, `${running} of ${size ?? "?"} pods running, ${counted(restarts, "restart")}`),
    el("small", null, message ?? [links, nodes.length > 8 && ` and ${nodes.length - 8} more`]),
  );
}

function render() {
  if (!fleet) return;
  const wanted = byId("filter").value.trim().toLowerCase();
  const has = (...texts) => texts.flat().some((text) => text?.toLowerCase().includes(wanted));
  const groupOf = groupsByChip(fleet.groups ?? []);
  const chipMatches = (node, chip) =>
    has(chip.model, chip.state, chip.holders.map(holderName), groupOf.get(`${node.name}/${chip.name}`));
  const nodes = fleet.nodes.filter((node) => has(node.name) || node.devices.some((chip) => chipMatches(node, chip)));
  const shown = new Set(nodes.map((node) => node.name));
  const attention = fleet.attention.filter((each) => has(each.message, each.group) || each.nodes.some((name) => shown.has(name)));
  // Errors come first, and must be the last to be set.
  const tones = new Map(fleet.attention.toReversed().flatMap((each) => each.nodes.map((name) => [name, TONES[each.severity]])));
  const chosen = fleet.nodes.find((node) => nodeLink(node.name) === location.hash);
  const urgent = attention.flatMap((each) => each.nodes).find((name) => shown.has(name));
  const isMissing = location.hash && !chosen;
  const node = location.hash ? chosen : (nodes.find((each) => each.name === urgent) ?? nodes[0]);
  const pods = fleet.waiting_pods?.filter((each) => has(`${each.namespace}/${each.name}`, each.node, each.cause));
  const groups = fleet.groups?.filter((each) => has(`${each.namespace}/${each.name}`, each.members.map(({ node }) => node)));
  const isSettled = ({ phase }) => ["Running", "Succeeded"].indexOf(phase);

  show(byId("identity"), [
    el("h1", null, "NPU fleet"),
    fleet.nodes.some((each) => each.simulated) && tag("simulated chips", "warn"),
    el("span.muted", null, `as of ${new Date(fleet.time * 1000).toLocaleTimeString()}`),
  ]);
  show(byId("totals"), totals(fleet));
  show(byId("attention"), rows(attention, problemRow, "No node or chip needs attention."));
  show(byId("models"), rows(fleet.models, modelRow, "There are no chips."));
  byId("map").classList.toggle("dense", nodes.length > MOST_NAMED_NODES);
  show(byId("map"), nodes.length ? tiles(nodes, { groupOf, tones, selected: node?.name }) : rows([], null, "No node has NPUs."));
  const missing = [el("p.empty", null, `There is no NPU node named ${location.hash.slice(1)}.`)];
  show(byId("node"), isMissing ? missing : details(node, { groupOf, now: fleet.time }));
  show(byId("waiting"), rows(pods, waitingRow, "No pod waits for NPUs."));
  show(byId("groups"), rows(groups?.toSorted((a, b) => isSettled(a) - isSettled(b)), groupRow, "There are no groups."));
  show(byId("problems"), fleet.forbidden.map((action) => el("p.problem", null, `The controller may not ${action}.`)));
  show(byId("notes"), fleet.notes.map((note) => el("p.note", null, note)));
  byId("live").hidden = false;
}

async function refresh() {
  try {
    fleet = await get("fleet");
    noteOutcome(null);
  } catch (error) {
    noteOutcome(error);
  }
  render();
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, REFRESH_MILLISECONDS);
  }
}

show(byId("legend"), legend());
byId("filter").addEventListener("input", render);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
window.addEventListener("hashchange", () => {
  render();
  byId("node").scrollIntoView({ block: "nearest" });
});
onSignIn(refresh);
setInterval(showConnection, 1000);
poll();
