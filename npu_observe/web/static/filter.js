// Decides what the text in the filter box matches. Every word must match.

const LEAST_ID_DIGITS = 8; // as in `npu-observe trace`

export const namesOf = ({ namespace, claim, pods }) => [claim, ...pods].map((name) => `${namespace}/${name}`);

export const idsOf = (entry) =>
  [entry.trace_id, entry.claim_uid, entry.pod_uid, entry.container_id, ...(entry.linked_trace_ids ?? [])].filter(Boolean);

const digits = (id) => id.toLowerCase().replaceAll("-", "");
export const hasId = (ids, start) => digits(start) !== "" && ids.some((id) => digits(id).startsWith(digits(start)));

export function filterFor(text, chipNames) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);

  function matchesWord(word, { chips = [], states = [], names = [], ids = [] }) {
    // "npu-1" is also the start of npu-10, and a part of many claims' names.
    if (chipNames.includes(word)) return chips.includes(word);
    return (
      [...chips, ...names].some((name) => name.toLowerCase().includes(word)) ||
      states.some((state) => state.split(" ").some((part) => part.startsWith(word))) ||
      (word.length >= LEAST_ID_DIGITS && hasId(ids, word))
    );
  }

  return {
    text: text.trim(),
    matches: (subject) => words.every((word) => matchesWord(word, subject)),
    names: (name) => words.length > 0 && words.every((word) => name.toLowerCase().includes(word)),
  };
}
