import { age, el } from "./dom.js";

const podName = ({ namespace, name }) => `${namespace}/${name}`;

// "DeviceFaultPassed" reads as "Fault passed".
function title(reason) {
  const words = reason.replace(/^Device/, "").replace(/(?<=.)[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
  return words || reason;
}

export function historyOf({ entries, counts, driver }, device) {
  const own = entries.filter((entry) => entry.device === device).length;
  return {
    device,
    noun: driver === "containers" ? "Containers" : "Pods",
    entries: entries.filter((entry) => entry.device === device || entry.device == null),
    older: (counts[device] ?? 0) - own,
  };
}

export const pastPods = ({ entries }) => entries.flatMap(({ pods }) => pods ?? []).map(podName);

function pods({ pods }, noun) {
  if (pods == null) return `${noun} unknown`;
  return pods.length ? `${noun}: ${pods.map((pod) => podName(pod) + (pod.owner ? ` (${pod.owner})` : "")).join(", ")}` : `No ${noun.toLowerCase()}`;
}

function item(entry, noun) {
  const time = new Date(entry.time * 1000);
  return el(
    "li",
    null,
    el(
      "div.line",
      null,
      el(`b.${entry.warning ? "warn" : ""}`, null, title(entry.reason)),
      el("time.muted", { datetime: time.toISOString() }, time.toLocaleString()),
    ),
    el("p", null, entry.message),
    el("p.muted", null, pods(entry, noun)),
  );
}

export function chipHistory({ device, noun, entries, older }, now) {
  if (!entries.length) return null;
  const latest = `${title(entries[0].reason).toLowerCase()} ${age(now - entries[0].time)}`;
  return el(
    "details.history",
    { "data-key": "history" },
    el("summary", null, `History (${entries.length + older}) `, el("span.muted", null, latest)),
    el("ol", null, entries.map((entry) => item(entry, noun))),
    older > 0 && el("p.note", null, `${older} older: `, el("code", null, `npu-observe history ${device}`)),
  );
}
