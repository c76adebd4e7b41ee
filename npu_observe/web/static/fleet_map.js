// The map of nodes and their chips, and the details of one node.
import { age, el, tag } from "./dom.js";

export const STATES = ["free", "held", "unhealthy", "cordoned", "withheld", "unknown"];
export const MOST_NAMED_NODES = 60; // with more, the map has no room for names

export const lasted = (since, now) => (since == null ? "" : age(now - since).replace(" ago", ""));
export const nodeLink = (name) => `#${encodeURIComponent(name)}`;
export const holderName = ({ namespace, pod, claim }) => `${namespace}/${pod ?? claim ?? "pod not yet known"}`;

const cell = (state, group, title) => el(`i.cell.${state}.${group ? "in-group" : ""}`, { title });
const models = (node) => [...new Set(node.devices.map((chip) => chip.model).filter(Boolean))].join(", ");

export function legend() {
  const items = STATES.map((state) => el("li", null, cell(state), state));
  items.splice(2, 0, el("li", null, cell("held", true), "in a group"));
  return items;
}

// By "node/chip", the group whose members hold it.
export function groupsByChip(groups) {
  const holding = groups.filter(({ phase }) => phase !== "Succeeded" && phase !== "Failed");
  return new Map(
    holding.flatMap(({ namespace, name, members }) =>
      members.flatMap(({ node, devices }) => devices.map((chip) => [`${node}/${chip}`, `${namespace}/${name}`])),
    ),
  );
}

export function tiles(nodes, { groupOf, tones, selected }) {
  const isDense = nodes.length > MOST_NAMED_NODES;
  return nodes.map((node) => {
    const counts = STATES.map((state) => [node.devices.filter((chip) => chip.state === state).length, state]);
    const words = [node.name, ...counts.filter(([count]) => count).map((pair) => pair.join(" "))].join(", ");
    const cells = node.devices.map((chip) =>
      cell(chip.state, groupOf.get(`${node.name}/${chip.name}`), isDense ? null : `${chip.name}: ${chip.state}`),
    );
    return el(
      `a.node.${tones.has(node.name) ? `is-${tones.get(node.name)}` : ""}`,
      { "data-key": node.name, href: nodeLink(node.name), title: words, "aria-label": words, "aria-current": node.name === selected && "true" },
      !isDense && el("div.line", null, el("b.name", null, node.name), el("span.muted", null, node.upgrade?.state ?? models(node))),
      el("div.cells", null, cells),
    );
  });
}

export function details(node, { groupOf, now }) {
  if (!node) return [el("p.empty", null, "Choose a node to see its chips.")];
  const versions = Object.entries(node.versions).map((pair) => pair.join(" "));
  const chips = node.devices.map((chip) => {
    const group = chip.holders.length > 0 && groupOf.get(`${node.name}/${chip.name}`);
    const more = chip.holders.length > 4 ? ` and ${chip.holders.length - 4} more` : "";
    const holders = chip.holders.slice(0, 4).map(holderName).join(", ") + more;
    const reason = node.unknown_reason ? null : chip.reason;
    return el(
      "li",
      null,
      cell(chip.state, group),
      el("b", null, chip.name),
      el(
        "div",
        null,
        el(`div.${chip.state === "unhealthy" ? "bad" : ""}`, null, reason ?? (holders ? null : chip.state)),
        holders && el("div", null, holders, " ", chip.mode && chip.mode !== "full" ? tag(chip.mode) : null),
      ),
      el("span.figure.muted", null, lasted(chip.since, now)),
    );
  });
  return [
    el("div.line", null, el("h3", null, node.name), node.simulated && tag("simulated", "warn"), models(node) && tag(models(node))),
    node.unknown_reason ? el("p.problem", null, node.unknown_reason) : el("p.facts.muted", null, versions.join(" · ")),
    node.upgrade && el("p.facts", null, tag(`upgrade ${node.upgrade.state}`, node.upgrade.state === "Failed" ? "bad" : "warn"), " ", node.upgrade.message),
    el("ul", null, chips),
    el("code", null, `kubectl ${node.unknown_reason ? "describe node" : "npu top --node"} ${node.name}`),
  ];
}
