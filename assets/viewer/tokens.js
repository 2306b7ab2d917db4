// Tokens as chips and as running text. Every state has a mark as well as a colour.
import { h } from "./dom.js";

const MARKS = { accepted: "✓", rejected: "✕", correction: "↳", bonus: "+" };

export const labelOf = (trace, id) => trace.labels[id] ?? `<id ${id}>`;

/** Spaces and line ends are part of a token, so they are drawn. */
export const visible = (label) =>
  label.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "⇥").replaceAll("\r", "␍");

/** `state` is accepted, rejected, correction, bonus, discarded or plain. With `onclick` it is a button. */
export function chip(label, state = "plain", options = {}) {
  const mark = MARKS[state] && h("span.ds-mark", { "aria-hidden": "true" }, MARKS[state]);
  const shape = options.onclick ? { type: "button" } : {};
  const tag = options.onclick ? "button" : "span";
  return h(`${tag}.ds-chip.is-${state}`, { ...shape, ...options }, mark, h("bdi", visible(label)));
}

export const hasCut = (round) => round.states.includes("correction");

/** A round's share of the output, one span a token. */
export function roundText(trace, round) {
  return round.emitted_ids.map((id, i) => {
    const piece = round.pieces[i];
    const silent = !piece && trace.end_ids.includes(id) && h("span.ds-special", labelOf(trace, id));
    const lineEnd = piece.startsWith("\n") ? ".is-line-end" : "";
    return h(`span.ds-token.is-${round.states[i]}${lineEnd}`, { "data-position": i }, silent || piece);
  });
}

export function legend(states = ["accepted", "rejected", "correction", "bonus", "discarded"]) {
  const words = {
    accepted: "accepted guess",
    rejected: "rejected guess",
    correction: "target's correction",
    bonus: "target's bonus",
    discarded: "discarded, after the cut",
  };
  const key = (state) =>
    h(`span.ds-chip.is-${state}`, MARKS[state] && h("span.ds-mark", MARKS[state]), words[state]);
  return h(".ds-legend", states.map(key));
}
