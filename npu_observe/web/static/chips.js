import { age, counted, el, gib, holder, percent, share, tag } from "./dom.js";
import { idsOf, namesOf } from "./filter.js";
import { chipHistory, historyOf, pastPods } from "./history.js";

const MODES = { full: "whole", hard: "vNPUs", soft: "shared" };
const NEAR_QUOTA = 0.9;
const OVER_CORES = 1.2; // as in the alert: the margin is for estimates
const TROUBLES = { "over quota": "bad", "near quota": "warn", "over cores": "warn" }; // worst first
const TONES = ["bad", "warn", "good"]; // worst first
const NOT_REPORTED = "The chip’s readings do not tell this tenant’s part";

const holderNoun = (driver) => (driver === "containers" ? "container" : "claim");
const unseen = (driver) => `${driver === "containers" ? "Containers" : "Claims"} are not visible`;

// A sum that leaves out a chip would pass for the node's.
const sum = (chips, key) =>
  chips.length && chips.every((chip) => chip[key] != null) ? chips.reduce((total, chip) => total + chip[key], 0) : null;

function total(label, value, note, tone = "") {
  return el("div.card", null, el("dt", null, label), el(`dd.${tone}`, null, value, " ", el("small", null, note)));
}

export function totals({ chips, claim_count, driver }) {
  const healthy = chips.filter((chip) => chip.healthy).length;
  const allocated = sum(chips, "core_allocated_ratio");
  const busy = chips.filter((chip) => chip.utilization_ratio != null);
  const read = chips.filter((chip) => chip.memory_used_bytes != null);
  const over = (some) => (some.length < chips.length ? `on ${some.length} of ${chips.length} chips` : "");
  const holders = claim_count == null ? unseen(driver) : `to ${counted(claim_count, holderNoun(driver))}`;
  const unsized = claim_count && allocated == null ? ", not all with a known core quota" : "";
  const mean = (value, some) => percent(value == null ? null : value / some.length);
  return [
    total("Healthy chips", healthy, `of ${chips.length}`, chips.some((chip) => chip.healthy === false) ? "bad" : ""),
    total("Cores allocated", mean(allocated, chips), holders + unsized),
    total("Cores in use", mean(sum(busy, "utilization_ratio"), busy), over(busy)),
    total("Memory in use", gib(sum(read, "memory_used_bytes")), `of ${gib(sum(read, "memory_total_bytes"))} GiB ${over(read)}`),
  ];
}

function meter(label, text, { used, allotted, whole, tone = "", title }) {
  const known = used != null && whole != null;
  return el(
    "div.meter",
    { title },
    el("span.muted", null, label),
    el("span.figure", null, text),
    el(
      `div.track.${known ? "" : "unknown"}`,
      null,
      el("i.allotted", { style: { width: share(allotted ?? 0, whole) } }),
      el(`i.used.${tone}`, { style: { width: share(known ? used : 0, whole) } }),
    ),
  );
}

const against = (used, limit) => [el("b", null, used), el("span.muted", null, ` / ${limit}`)];

// As in the alerts: filling a whole chip is what it is for.
const filled = ({ memory_used_bytes: used, memory_quota_bytes: quota, mode }) => (used && quota && mode !== "full" ? used / quota : 0);
const passesCores = ({ core_used_ratio: used, core_quota_ratio: quota }) => used != null && quota != null && used > OVER_CORES * quota;

function troublesOf(held) {
  const memory = filled(held) > 1 ? "over quota" : filled(held) >= NEAR_QUOTA && "near quota";
  // Only a fixed share is held to its cores; the others may borrow idle ones.
  return [memory, passesCores(held) && held.policy === "fixed-share" && "over cores"].filter(Boolean);
}

// By kind of trouble and not by figure, so that rows do not swap at each refresh.
const rank = (held) => [...Object.keys(TROUBLES), undefined].indexOf(troublesOf(held)[0]);

function tenantCount(tenants) {
  const counts = Object.entries(TROUBLES).map(([name, tone]) => {
    const count = tenants.filter((held) => troublesOf(held).includes(name)).length;
    return count > 0 && tag(`${count} ${name}`, tone);
  });
  return el("p.line.count", null, el("span.muted", null, counted(tenants.length, "tenant")), counts);
}

function tenant(held, filter) {
  const [cores, coreQuota] = [held.core_used_ratio, held.core_quota_ratio];
  const [memory, memoryQuota] = [held.memory_used_bytes, held.memory_quota_bytes];
  const troubles = troublesOf(held);
  const notes = [
    troubles.map((name) => tag(name, TROUBLES[name])),
    passesCores(held) && held.policy !== "fixed-share" && tag("borrowing"),
    held.admin && tag("admin"),
    held.foreign && tag("other driver"),
    held.template && tag(held.template),
  ];
  return el(
    "li",
    { "data-key": held.trace_id },
    el(
      "a.tenant",
      { href: `#${held.trace_id}` },
      el("div.line", null, holder(held, filter.names), notes.flat().map((note) => note && [" ", note])),
      meter("Cores", against((held.core_source === "estimated" ? "~" : "") + percent(cores), percent(coreQuota)), {
        used: cores,
        allotted: coreQuota,
        whole: coreQuota,
        tone: troubles.includes("over cores") ? "warn" : "",
        title: held.core_source ? `Of the whole chip. Source: ${held.core_source.replace("_", " ")}` : NOT_REPORTED,
      }),
      meter("Memory", against(gib(memory), `${gib(memoryQuota)} GiB`), {
        used: memory,
        allotted: memoryQuota,
        whole: memoryQuota,
        tone: filled(held) > 1 ? "bad" : filled(held) >= NEAR_QUOTA ? "warn" : "",
        title: memory == null && NOT_REPORTED,
      }),
    ),
  );
}

function verdict(chip) {
  if (chip.healthy === false) return ["unhealthy", "bad"];
  if (!chip.fresh) return ["no readings", "warn"];
  if (chip.cordon) return ["cordoned", "warn"];
  if (chip.schedulable === false) return ["withheld", "warn"];
  if (chip.withheld_reason) return ["may be withheld", "warn"]; // by a rule that the daemon cannot evaluate
  if (chip.warnings.length) return ["warning", "warn"];
  return chip.healthy ? ["healthy", "good"] : ["health unknown", "warn"];
}

// A tenant's trouble marks its chip's card, but is no verdict on the chip.
function cardTone(chip) {
  const tone = verdict(chip)[1];
  return tone === "good" && chip.tenants.some((held) => troublesOf(held).length) ? "warn" : tone;
}

const chipRank = (chip) => TONES.indexOf(verdict(chip)[1]) + TONES.indexOf(cardTone(chip));

function card(chip, tenants, history, { time: now, driver }, filter) {
  const [word, tone] = verdict(chip);
  const stale = !chip.fresh && chip.sampled_at && `last read ${age(now - chip.sampled_at)}`;
  const cordon = chip.cordon && `cordoned by ${chip.cordon.by || "an unknown user"}: ${chip.cordon.reason || "no reason was given"}`;
  const reasons = new Set([chip.health_reason, chip.withheld_reason, cordon, ...chip.warnings, stale].filter((text) => text && text !== word));
  const vacant = chip.tenants.length ? "No tenant matches" : chip.core_allocated_ratio == null ? unseen(driver) : `No ${holderNoun(driver)}s`;
  const facts = [
    chip.model,
    chip.mode === "soft" && chip.policy ? `shared, ${chip.policy}` : MODES[chip.mode],
    chip.temperature_celsius != null && `${Math.round(chip.temperature_celsius)} °C`,
    chip.card_power_watts != null && `${Math.round(chip.card_power_watts)} W`,
  ];
  return el(
    `article.card.chip.is-${cardTone(chip)}`,
    { "data-key": chip.name },
    el("div.line", null, el("h3", null, chip.name), el(`span.verdict.${tone}`, null, word)),
    el("p.facts.muted", { title: `Power is that of card ${chip.card_id}` }, facts.filter(Boolean).join(" · ")),
    el("div", null, [...reasons].map((reason) => el(`p.reason.${tone}`, null, reason))),
    el(
      "div.meters",
      null,
      meter("Cores", el("b", null, percent(chip.utilization_ratio)), {
        used: chip.utilization_ratio,
        allotted: chip.core_allocated_ratio,
        whole: 1,
        title: `${percent(chip.core_allocated_ratio)} allocated`,
      }),
      meter("Memory", against(gib(chip.memory_used_bytes), `${gib(chip.memory_total_bytes)} GiB`), {
        used: chip.memory_used_bytes,
        allotted: chip.memory_allocated_bytes,
        whole: chip.memory_total_bytes,
        title: `${gib(chip.memory_allocated_bytes)} GiB allocated`,
      }),
    ),
    chip.tenants.length > 1 && tenantCount(chip.tenants),
    tenants.length
      ? el("ul.tenants", { "data-key": "tenants" }, tenants.toSorted((a, b) => rank(a) - rank(b)).map((held) => tenant(held, filter)))
      : el("p.tenants.muted", null, vacant),
    chipHistory(history, now),
  );
}

export function chipCards(node, history, filter) {
  const { chips } = node;
  const cards = chips.toSorted((a, b) => chipRank(a) - chipRank(b)).flatMap((chip) => {
    const past = historyOf(history, chip.name);
    const own = { chips: [chip.name], states: [verdict(chip)[0]] };
    const tenants = chip.tenants.filter((held) =>
      filter.matches({ ...own, states: [...own.states, ...troublesOf(held)], names: namesOf(held), ids: idsOf(held) }),
    );
    return tenants.length || filter.matches({ ...own, names: pastPods(past) }) ? [card(chip, tenants, past, node, filter)] : [];
  });
  return cards.length ? cards : [el("p.empty", null, chips.length ? "No chip or tenant matches." : "No chips were found.")];
}
