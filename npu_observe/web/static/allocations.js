import { age, counted, duration, el, holder, share, tag } from "./dom.js";
import { idsOf, namesOf } from "./filter.js";

const TONES = { starting: "warn", held: "good" };
const PHASES = ["schedule", "kubelet", "retries", "prepare", "container_start"];
const LISTED = 50;

export const matching = (allocations, filter) =>
  allocations.filter((each) => filter.matches({ chips: each.devices, states: [each.state], names: namesOf(each), ids: idsOf(each) }));

export const soFar = (text) => [text, " ", el("small", null, "so far")];

const chipsOf = ({ devices }) => (devices.length > 2 ? `${devices.length} chips` : devices.join(", "));
const startup = ({ startup_seconds }) => PHASES.reduce((total, phase) => total + (startup_seconds[phase] ?? 0), 0);

function row(each, { selected, filter, now }, longest) {
  const seconds = each.startup_seconds;
  const bars = PHASES.filter((phase) => seconds[phase]).map((phase) =>
    el(`i.${phase === "prepare" && ["failed", "abandoned"].includes(each.state) ? "retries" : phase}`, {
      style: { width: share(seconds[phase], longest) },
    }),
  );
  return el(
    "a.row",
    { href: `#${each.trace_id}`, "data-key": each.trace_id, "aria-current": each.trace_id === selected && "true" },
    holder(each, filter.names),
    el("span.muted", { title: each.devices.join(", ") }, chipsOf(each)),
    el("span", null, tag(each.state, each.error ? "bad" : TONES[each.state])),
    el("span.phases", null, bars),
    el("span.figure", null, each.waiting_seconds == null ? duration(seconds.total, true) : soFar(duration(each.waiting_seconds, true))),
    el("span.figure.muted", null, age(now - each.updated_at)),
  );
}

// The rows that are `selected` or `focused` stay, even when newer ones push them past the end of the list.
export function allocationList(allocations, view) {
  const { filter, selected, focused, showsAll } = view;
  if (!allocations.length) return [el("p.empty", null, "The daemon has no record of an allocation on this node.")];
  const found = matching(allocations, filter);
  const kept = counted(allocations.length, "recent allocation");
  if (!found.length) return [el("p.empty", null, `Nothing matches “${filter.text}” in the ${kept} that the daemon keeps.`)];
  const listed = found.filter(({ trace_id }, index) => showsAll || index < LISTED || [selected, focused].includes(trace_id));
  const longest = Math.max(...listed.map(startup));
  const noun = listed.every((each) => each.container_id) ? "Container" : "Pod";
  const head = [noun, "Chips", "State", "", "Start-up", "Changed"].map((text) => el("span", null, text));
  return [
    el("div.row.head", null, head),
    ...listed.map((each) => row(each, view, longest)),
    listed.length < found.length &&
      el("p.note", null, `Showing ${listed.length} of ${found.length}. `, el("button", { id: "show-all" }, "Show all")),
  ];
}
