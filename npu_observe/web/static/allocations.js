import { age, duration, el, gib, holder, mentions, percent, share, tag } from "./dom.js";

const TONES = { starting: "warn", held: "good" };
const ESTIMATED = "Striped spans are estimates from Kubernetes’ timestamps, which are whole seconds.";
const NOTICED = "Striped spans have the time at which the daemon noticed them.";
const PHASES = ["schedule", "kubelet", "retries", "prepare", "container_start"];
const SPAN_PHASES = { "npu.allocation": "root", "npu.schedule": "schedule", "npu.container.start": "container_start" };

export const matches = (allocation, wanted) =>
  mentions(allocation, wanted) || allocation.trace_id === wanted || allocation.devices.some((name) => name.includes(wanted));

const chipsOf = ({ devices }) => (devices.length > 2 ? `${devices.length} chips` : devices.join(", "));
const startup = ({ startup_seconds }) => PHASES.reduce((total, phase) => total + (startup_seconds[phase] ?? 0), 0);

export function allocationList(allocations, selected, now) {
  if (!allocations.length) return [el("p.empty", null, "No allocations to show.")];
  const longest = Math.max(...allocations.map(startup));
  const noun = allocations.every((each) => each.container_id) ? "Container" : "Pod";
  const head = [noun, "Chips", "State", "Start-up", "", "Changed"].map((text) => el("span", null, text));
  const rows = allocations.map((each) => {
    const seconds = each.startup_seconds;
    const phases = PHASES.filter((phase) => seconds[phase]);
    return el(
      "a.row",
      { href: `#${each.trace_id}`, "aria-current": each.trace_id === selected && "true" },
      holder(each),
      el("span.muted", { title: each.devices.join(", ") }, chipsOf(each)),
      el("span", null, tag(each.state, each.error ? "bad" : TONES[each.state])),
      el(
        "span.phases",
        null,
        phases.map((phase) =>
          el(`i.${phase === "prepare" && ["failed", "abandoned"].includes(each.state) ? "retries" : phase}`, {
            style: { width: share(seconds[phase], longest) },
          }),
        ),
      ),
      el("span.figure", null, duration(seconds.total, true)),
      el("span.figure.muted", null, age(now - each.updated_at)),
    );
  });
  return [el("div.row.head", null, head), ...rows];
}

function spanRow(span, whole) {
  const details = Object.entries(span.attributes).map(([key, value]) => `${key} = ${value}`);
  const phase = span.error ? "retries" : (SPAN_PHASES[span.name] ?? "prepare");
  const bar = { marginLeft: share(span.offset_seconds, whole), width: share(span.duration_seconds, whole) };
  return el(
    "div.span",
    { title: details.join("\n") },
    el(
      "span.name",
      { style: { paddingLeft: `${span.depth * 14}px` } },
      span.name,
      span.subject && el("span.muted", null, ` ${span.subject}`),
    ),
    el("span.lane", null, el(`i.${phase}.${span.estimated ? "estimated" : ""}`, { style: bar })),
    el("span.figure", null, span.open ? "open" : duration(span.duration_seconds, span.estimated)),
  );
}

function waterfall({ title, started_at, duration_seconds, spans }, shownError) {
  const error = spans[0].estimated ? null : spans[0].error;
  return el(
    "div.waterfall",
    null,
    el("div.line", null, el("h4", null, title), el("span.muted", null, new Date(started_at * 1000).toLocaleTimeString())),
    spans.map((span) => spanRow(span, duration_seconds)),
    error && error !== shownError ? el("p.reason.bad", null, error) : null,
  );
}

export function traceView(allocation, selected) {
  if (!allocation) {
    const gone = `Trace ${selected} is not among the recent ones that this daemon keeps; look it up in your tracing backend.`;
    return [el("p.empty", null, selected ? gone : "An allocation’s waterfall appears here.")];
  }
  const { core_quota_ratio: cores, memory_quota_bytes: memory, peak_memory_bytes: peak } = allocation;
  const quota = [cores != null && `${percent(cores)} of a chip`, memory != null && `${gib(memory)} GiB`, allocation.template];
  const facts = [
    allocation.container_id ? ["Container id", allocation.container_id] : ["Claim", allocation.claim],
    ["Chips", allocation.devices.join(", ")],
    ["Quota", quota.filter(Boolean).join(", ")],
    ["Attempts", allocation.attempts > 1 && allocation.attempts],
    ["Held", allocation.held_seconds != null && duration(allocation.held_seconds)],
    ["Peak memory", peak != null && `${allocation.peak_memory_partial ? "at least " : ""}${gib(peak)} GiB`],
  ].filter(([, value]) => value);
  const estimated = allocation.waterfalls.some(({ spans }) => spans.some((span) => span.estimated));
  return [
    el(
      "div.line",
      null,
      el("h3", null, holder(allocation)),
      el("code", { title: allocation.exported ? "Trace id" : "Trace id; this trace is not exported" }, allocation.trace_id),
    ),
    el("dl.facts", null, facts.map(([name, value]) => el("div", null, el("dt", null, name), el("dd", null, value)))),
    allocation.error && el("p.reason.bad", null, allocation.error),
    ...allocation.waterfalls.map((each) => waterfall(each, allocation.error)),
    allocation.dropped_operations > 0 && el("p.note", null, `${allocation.dropped_operations} attempts in between are not kept.`),
    estimated && el("p.note", null, allocation.container_id ? NOTICED : ESTIMATED),
  ];
}
