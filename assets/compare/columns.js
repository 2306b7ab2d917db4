// The texts of a comparison side by side. Pointing at a token shows what every draft did with it.
import { button, fill, h } from "../viewer/dom.js";
import { chip, labelOf, roundText } from "../viewer/tokens.js";

function whatHappened(trace, { round, i, index }) {
  const token = (id, state) => chip(labelOf(trace, id), state);
  const state = round.states[i];
  const own = token(round.emitted_ids[i], state);
  const words = {
    accepted: () => ["guessed ", own],
    correction: () => ["guessed ", token(round.draft_ids[i], "rejected"), " for ", own],
    bonus: () => [own, " came as a bonus"],
    plain: () => ["no guess for ", own],
  };
  return [`Round ${index + 1}: `, words[state]()];
}

function lane({ label, error, run }, open) {
  const title = h("h3.ds-column-title", label);
  if (!run) return { element: h(".ds-column", title, h("p.ds-error", error)) };
  const { trace } = run;
  const tokens = trace.rounds.flatMap((round, index) =>
    roundText(trace, round).map((span, i) => ({ span, round, i, index })),
  );
  tokens.forEach(({ span }, n) => (span.dataset.token = n));
  const text = h(
    ".ds-text",
    { tabindex: 0, role: "group", "aria-label": `Output of ${label}. Arrow keys move through it.` },
    tokens.map(({ span }) => span),
  );
  const caption = h("p.ds-caption", { "aria-live": "polite" });
  const element = h(
    ".ds-column",
    title,
    text,
    caption,
    button("Open in Explore", () => open(run)),
  );
  return { element, trace, tokens, text, caption };
}

/** How many tokens two runs have in common from the start. Ids mean nothing across targets. */
function sharedTokens(a, b) {
  if (a.target.name !== b.target.name) return 0;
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
      fill(other.caption, token ? whatHappened(other.trace, token) : "Its text differs here.");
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

  // Start on a token that one draft had right and another wrong.
  const stateOf = (token) => token && token.round.states[token.i];
  const split = (_, n) =>
    ["accepted", "correction"].every((state) => lanes.some(({ tokens }) => stateOf(tokens[n]) === state));
  if (lanes[0]?.tokens.length) point(lanes[0], Math.max(0, lanes[0].tokens.findIndex(split)));
  return element;
}
