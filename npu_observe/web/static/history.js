import { age, el } from "./dom.js";

const podName = ({ namespace, name }) => `${namespace}/${name}`;

// "DeviceFaultPassed" reads as "Fault passed".
function title(reason) {
  const words = reason.replace(/^Device/, "").replace(/(?<=.)[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
  return words || reason;
}

export function historyOf({ entries, counts }, device) {
  const own = entries.filter((entry) => entry.device === device).length;
  return {
    device,
    entries: entries.filter((entry) => entry.device === device || entry.device == null),
    older: (counts[device] ?? 0) - own,
  };
}

export const names = ({ pods }, wanted) => (pods ?? []).some((pod) => podName(pod).toLowerCase().includes(wanted));

function pods({ pods }) {
  if (pods == null) return "Pods unknown";
  return pods.length ? `Pods: ${pods.map((pod) => podName(pod) + (pod.owner ? ` (${pod.owner})` : "")).join(", ")}` : "No pods";
}

function item(entry) {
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
    el("p.muted", null, pods(entry)),
  );
}

export function chipHistory({ device, entries, older }, now) {
  if (!entries.length) return null;
  const latest = `${title(entries[0].reason).toLowerCase()} ${age(now - entries[0].time)}`;
  return el(
    "details.history",
    null,
    el("summary", null, `History (${entries.length + older}) `, el("span.muted", null, latest)),
    el("ol", null, entries.map(item)),
    older > 0 && el("p.note", null, `${older} older: `, el("code", null, `npu-observe history ${device}`)),
  );
}
