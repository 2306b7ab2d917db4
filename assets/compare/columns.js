// The texts of a comparison side by side. Pointing at a token shows what every draft did with it.
import { button, fill, h } from "../viewer/dom.js";
import { guessesOf, isRecomputed, roundName } from "../viewer/rounds.js";
import { chip, labelOf, roundText } from "../viewer/tokens.js";
import { isTree, placeOfToken, treeOf } from "../viewer/tree.js";

function whatHappened(trace, { round, i, index }) {
  const token = (id, state) => chip(labelOf(trace, id), state);
  const state = round.states[i];
  const own = token(round.emitted_ids[i], state);
  const spot = isTree(round) && treeOf(round).spots[placeOfToken(round, i)];
  const failed = spot ? spot.parent.children.slice(0, spot.rank).map(({ id }) => id) : [guessesOf(round)[i]];
  const rejected = failed.map((id, n) => [n > 0 && " ", token(id, "rejected")]);
  const words = {
    accepted: () => ["guessed ", spot.rank > 0 && [rejected, " and "], own],
    correction: () => ["guessed ", rejected, isRecomputed(round, i) && " (recomputed here)", " for ", own],
    bonus: () => [own, " came as a bonus"],
    plain: () => [round.drafted ? "no guess was kept for " : "no guess for ", own],
    unknown: () => ["the server gave only sums for ", own],
  };
  return [`${roundName(trace, index)}: `, words[state]()];
}

function lane({ label, error, run, apart }, open) {
  const title = h("h3.ds-column-title", label);
  if (!run) return { element: h(".ds-column", title, h("p.ds-error", error)) };
  const { trace } = run;
  const tokens = trace.rounds.flatMap((round, index) =>
    roundText(trace, round).map((span, i) => ({ span, round, i, index })),
  );
  tokens.forEach(({ span }, n) => (span.dataset.token = n));
  tokens[apart]?.span.classList.add("is-apart");
  const text = h(
    ".ds-text",
    { tabindex: 0, role: "group", "aria-label": `Output of ${label}. Arrow keys move through it.` },
    tokens.length ? tokens.map(({ span }) => span) : trace.text,
  );
  const caption = h("p.ds-caption", { "aria-live": "polite" });
  const element = h(
    ".ds-column",
    title,
    text,
    caption,
    button("Open in Explore", () => open(run)),
  );
  return { element, trace, tokens, text, caption, apart };
}

/** How many tokens two runs have in common from the start. Ids mean nothing across targets. */
function sharedTokens(a, b) {
  // A server has its own name for a model, so there the prompt's ids show whether the tokenizers match.
  const alike =
    a.server || b.server ? String(a.prompt_ids) === String(b.prompt_ids) : a.target.name === b.target.name;
  if (!alike) return 0;
  const apart = a.output_ids.findIndex((id, n) => id !== b.output_ids[n]);
  return apart < 0 ? a.output_ids.length : apart;
}

export function textColumns(columns, open) {
  const all = columns.map((column) => lane(column, open));
  const lanes = all.filter(({ trace }) => trace);
  const element = h(
    ".ds-columns",
    { style: { "--columns": all.length } },
    all.map((one) => one.element),
  );
  let pointed = 0;

  function point(from, n) {
    pointed = n;
    element.querySelectorAll(".is-pointed").forEach((span) => span.classList.remove("is-pointed"));
    for (const other of lanes) {
      const token = n < sharedTokens(from.trace, other.trace) && other.tokens[n];
      if (token) token.span.classList.add("is-pointed");
      const otherwise = other.trace.rounds.length ? "Its text differs here." : "Its server gave no rounds.";
      fill(other.caption, token ? whatHappened(other.trace, token) : otherwise);
    }
  }

  for (const one of lanes) {
    const follow = ({ target }) => {
      const span = target.closest("[data-token]");
      if (span) point(one, Number(span.dataset.token));
    };
    one.text.addEventListener("pointerover", follow);
    one.text.addEventListener("keydown", (event) => {
      const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (by && one.tokens.length) point(one, Math.max(0, Math.min(one.tokens.length - 1, pointed + by)));
    });
    one.text.addEventListener("scroll", () =>
      lanes.forEach((other) => (other.text.scrollTop = one.text.scrollTop)),
    );
  }

  // Start where a greedy text parts from the others, or else on a token that one draft had right and another wrong.
  const stateOf = (token) => token && token.round.states[token.i];
  const split = (_, n) =>
    ["accepted", "correction"].every((state) => lanes.some(({ tokens }) => stateOf(tokens[n]) === state));
  const parted = lanes.find(({ tokens, apart }) => tokens[apart]);
  const first = lanes.find(({ tokens }) => tokens.length);
  if (parted) point(parted, parted.apart);
  else if (first) point(first, Math.max(0, first.tokens.findIndex(split)));
  return element;
}
