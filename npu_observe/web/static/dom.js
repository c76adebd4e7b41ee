// Elements and figures. Strings only ever become text nodes, so no name can become markup.

const UNKNOWN = "–";
const GIB = 2 ** 30;

// Direction overrides and the like would let a name reorder or hide what is beside it.
const visible = (text) =>
  String(text).replace(/[\p{Cc}\p{Cf}]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);

// `kind` is "tag.class.class". Null and false children and attributes are left out.
export function el(kind, attributes, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) element.append(child instanceof Node ? child : visible(child));
  }
  return element;
}

const keyOf = (node) => node.dataset?.key;

// Changes only what differs, so that focus, scrolling and selected text outlive a refresh.
// An element with `data-key` stays the same element wherever it moves; the others are matched in order.
export function show(parent, children) {
  const existing = [...parent.childNodes];
  const keyed = new Map(existing.filter(keyOf).map((node) => [keyOf(node), node]));
  const others = existing.filter((node) => !keyOf(node));
  const wanted = children.flat().filter(Boolean).map((next) => {
    const old = keyOf(next) ? keyed.get(keyOf(next)) : others.shift();
    keyed.delete(keyOf(next));
    if (old?.isEqualNode(next)) return old;
    if (old?.nodeName !== next.nodeName || !(next instanceof Element)) return next;
    patch(old, next);
    return old;
  });
  const kept = new Set(wanted);
  for (const node of existing) if (!kept.has(node)) node.remove();
  wanted.forEach((node, index) => {
    // A moved element would lose the focus, so those before it make way instead.
    while (node.contains(document.activeElement) && parent.childNodes[index] !== node) parent.childNodes[index].remove();
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function patch(old, next) {
  if (old instanceof HTMLDetailsElement) next.open = old.open; // the reader decides that
  for (const { name } of [...old.attributes]) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) {
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  show(old, [...next.childNodes]);
}

export const share = (part, whole) => `${whole ? Math.min(100, (100 * part) / whole).toFixed(2) : 0}%`;
export const percent = (ratio) => (ratio == null ? UNKNOWN : `${Math.round(ratio * 100)}%`);
export const gib = (bytes) => (bytes == null ? UNKNOWN : String(Number((bytes / GIB).toFixed(1))));

export function duration(seconds, estimated = false) {
  if (seconds == null) return UNKNOWN;
  if (estimated) return seconds < 1 ? "<1 s" : `~${seconds < 120 ? `${Math.round(seconds)} s` : duration(seconds)}`;
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.001 ? 2 : 1)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function age(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit} ago`;
}

export const tag = (text, tone = "") => el(`span.tag.${tone}`, null, text);

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

// Of several pods, the one that `isWanted` picks is named.
export function holder({ namespace, claim, pods }, isWanted = () => false) {
  const name = pods.find((pod) => isWanted(`${namespace}/${pod}`)) ?? pods[0] ?? (claim || "pod not yet known");
  return el(
    "span.holder",
    { title: claim && `claim ${namespace}/${claim}\n${pods.join("\n")}` },
    namespace ? [el("span.muted", null, `${namespace}/`), el("wbr")] : null,
    name,
    pods.length > 1 && ` +${pods.length - 1}`,
  );
}
