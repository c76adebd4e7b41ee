import { soFar } from "./allocations.js";
import { duration, el, gib, holder, percent, share } from "./dom.js";

const ESTIMATED = "Striped spans are estimates from Kubernetes’ timestamps, which are whole seconds.";
const NOTICED = "Striped spans have the time at which the daemon noticed them.";
const SPAN_PHASES = {
  "npu.allocation": "root",
  "npu.schedule": "schedule",
  "npu.container.init": "container_start",
  "npu.container.start": "container_start",
};

function spanRow(span, whole) {
  const phase = span.error ? "retries" : span.span_id ? (SPAN_PHASES[span.name] ?? "prepare") : "kubelet";
  const bar = { marginLeft: share(span.offset_seconds, whole), width: share(span.duration_seconds, whole) };
  const took = duration(span.duration_seconds, span.estimated);
  const facts = { "starts after": duration(span.offset_seconds, span.estimated), error: span.error, ...span.attributes };
  return el(
    "details",
    { "data-key": `${span.name} ${span.subject} ${span.offset_seconds}` },
    el(
      "summary.span",
      null,
      el(
        "span.name",
        { style: { paddingLeft: `${span.depth * 14}px` } },
        span.name,
        span.subject && el("span.muted", null, ` ${span.subject}`),
      ),
      el("span.lane", null, el(`i.${phase}.${span.estimated ? "estimated" : ""}`, { style: bar })),
      el("span.figure", null, span.open ? soFar(took) : took),
    ),
    el(
      "dl.attributes",
      null,
      Object.entries(facts).map(([name, value]) => value != null && [el("dt", null, name), el("dd", null, String(value))]),
    ),
  );
}

function waterfall({ title, started_at, duration_seconds, spans }, allocation) {
  const error = spans[0].estimated ? null : spans[0].error;
  return el(
    "div.waterfall",
    { "data-key": `${allocation.trace_id} ${title} ${started_at}` },
    el("div.line", null, el("h4", null, title), el("span.muted", null, new Date(started_at * 1000).toLocaleTimeString())),
    spans.map((span) => spanRow(span, duration_seconds)),
    error && error !== allocation.error ? el("p.reason.bad", null, error) : null,
  );
}

export function traceView(allocation, filter) {
  const { core_quota_ratio: cores, memory_quota_bytes: memory, peak_memory_bytes: peak } = allocation;
  const quota = [cores != null && `${percent(cores)} of a chip`, memory != null && `${gib(memory)} GiB`, allocation.template];
  const facts = [
    ["State", allocation.state],
    allocation.container_id ? ["Container id", allocation.container_id] : ["Claim", allocation.claim],
    ["Pods", allocation.pods.length > 1 && allocation.pods.join(", ")],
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
      el("h3", null, holder(allocation, filter.names)),
      el("code", { title: allocation.exported ? "Trace id" : "Trace id; this trace is not exported" }, allocation.trace_id),
    ),
    el("dl.facts", null, facts.map(([name, value]) => el("div", null, el("dt", null, name), el("dd", null, value)))),
    allocation.error && el("p.reason.bad", null, allocation.error),
    ...allocation.waterfalls.map((each) => waterfall(each, allocation)),
    allocation.dropped_operations > 0 && el("p.note", null, `${allocation.dropped_operations} attempts in between are not kept.`),
    el("p.note", null, "Choose a row to see its attributes. ", estimated && (allocation.container_id ? NOTICED : ESTIMATED)),
  ];
}
