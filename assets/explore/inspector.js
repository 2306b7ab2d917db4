// Explains one position of one round: in words, in bars and, on demand, in numbers.
import { count, fill, h, percent } from "../viewer/dom.js";
import { isSketched, roundName } from "../viewer/rounds.js";
import { serverWords } from "./server-words.js";
import { chip, hasCut, labelOf, visible, wholeCharacters } from "../viewer/tokens.js";

const BARS = 5;
const CONTEXT_TOKENS = 5;

const number = (value) =>
  value === null || value === undefined ? "–" : String(Number(value.toPrecision(3)));

/** The text that each id adds, without the tail of a character that began before them. */
function piecesOf(trace, ids) {
  const pieces = wholeCharacters(ids.map((id) => labelOf(trace, id)));
  const first = pieces.findIndex(Boolean);
  return pieces.map((piece, n) => (n === first ? piece.replace(/^(<0x[89AB].>)+/, "") : piece));
}

/** `before` is the ids that precede the round. */
function facts({ trace, wording }, round, i, before) {
  const position = round.positions[i];
  const candidate = (id) => position.candidates.find((found) => found.id === id) ?? { p: 0, q: null };
  const seen = [...before, ...round.draft_ids.slice(0, i)].slice(-CONTEXT_TOKENS);
  const context = piecesOf(trace, seen).join("").replaceAll("\n", "↵").trim();
  return {
    trace,
    wording,
    round,
    i,
    position,
    candidate,
    guess: round.draft_ids[i],
    sampling: trace.settings.temperature > 0,
    drafter: wording.subject,
    after: before.length || i ? ["After “…", h("bdi", context), "” "] : ["As the first token, "],
    show: (id, state) => chip(labelOf(trace, id), state),
  };
}

function probabilities({ candidate, guess }) {
  const { p, q } = candidate(guess);
  const target = `The target gives it ${percent(p)}`;
  return q < 1 ? `${target} and the draft ${percent(q)}` : `${target}, and it was the only guess (q = 1)`;
}

const chance = ({ position }) =>
  `so it passes with chance ${number(position.ratio)}. The random draw was ${number(position.draw)}`;

function accepted(f) {
  const opening = [f.after, `${f.drafter} guessed `, f.show(f.guess, "accepted")];
  if (!f.sampling)
    return [opening, ", which is also the target's first choice. It is kept, with no pass of its own."];
  if (f.position.ratio >= 1)
    return [opening, `. ${probabilities(f)}. With p at least q, it is always accepted.`];
  return [opening, `. ${probabilities(f)}, ${chance(f)}, which is lower: accepted.`];
}

function correction(f) {
  const opening = [f.after, `${f.drafter} guessed `, f.show(f.guess, "rejected")];
  const own = f.show(f.round.emitted_ids[f.i], "correction");
  const gave = `so this one pass still gave ${count(f.round.emitted_ids.length, "token")}.`;
  if (!f.sampling) {
    return [
      opening,
      ", but the target's first choice is ",
      own,
      `. The guess is rejected and the round is cut here. The target's token is kept, ${gave}`,
    ];
  }
  const replaced = ` was drawn from the residual (what the target wants more of than ${f.drafter} supplies), ${gave}`;
  return [
    opening,
    `. ${probabilities(f)}, ${chance(f)}, which is not lower: rejected, and the round is cut here. `,
    own,
    replaced,
  ];
}

function discarded(f) {
  const predicted = f.show(f.round.target_ids[f.i], "discarded");
  if (!hasCut(f.round))
    return ["The text had ended, so the target's prediction ", predicted, " was not used."];
  const wrong = f.show(f.round.draft_ids[f.round.accepted], "rejected");
  const reason = [" came after the rejected ", wrong, ", so it continues a text that was never written. "];
  if (f.guess === undefined)
    return [
      "The target's prediction ",
      predicted,
      reason,
      "It would have been the bonus, had every guess passed.",
    ];
  if (f.guess === f.round.target_ids[f.i])
    return ["Both predicted ", predicted, " here, yet it is discarded. It", reason, "It was never judged."];
  return [
    "The guess ",
    f.show(f.guess, "discarded"),
    " was never judged. Like the target's ",
    predicted,
    ", it",
    reason,
  ];
}

const bonus = (f) => [
  "Every guess was accepted, and the same pass had also predicted what follows the last one. So the target adds ",
  f.show(f.round.emitted_ids[f.i], "bonus"),
  ` at no extra cost: ${count(f.round.emitted_ids.length, "token")} from one pass.`,
];

const plain = (f) => [
  f.after,
  "the target chose ",
  f.show(f.round.emitted_ids[f.i]),
  ". Nothing was drafted, so this pass gave one token, as in ordinary decoding.",
];

function whyDraftEnded({ trace, wording, round }) {
  const sure = round.positions.slice(0, round.draft_ids.length).map((position) => position.confidence ?? 1);
  const unsure =
    trace.settings.min_confidence === null
      ? `its confidence that every guess so far is right had fallen to ${percent(sure.reduce((a, b) => a * b, 1))}`
      : `its confidence in this guess was only ${percent(sure.at(-1) ?? 1)}`;
  return {
    confidence:
      round.positions[0].confidence === null
        ? "The draft stopped here, being unsure."
        : `The draft stopped here: ${unsure}.`,
    end: "Drafting stopped here because the draft expected the text to end.",
    budget: "The draft was cut short to stay within the limit on tokens.",
    context: "The draft's context is full.",
    no_match: wording.no_match,
  }[round.draft_stop];
}

const outside = ({ trace, round, show }) => [
  `The head could not have been right here. It knows only ${trace.head.vocabulary.toLocaleString("en")} of the target's tokens, and `,
  show(round.emitted_ids.at(-1), "correction"),
  " is not among them.",
];

/** Tune sorts misses into the same groups. Only a replayed round has the two figures. */
const missWords = (group, { target_top: top, confidence }) =>
  h(
    "p.ds-miss",
    h("b", "Why it missed: "),
    `${group}.`,
    top > 0 && ` The target gave its first choice ${percent(top)}.`,
    confidence > 0 && ` The draft gave its own ${percent(confidence)}.`,
  );

function source({ trace, round, i }) {
  const { before_ids, matched_ids, in_prompt, start } = round.source;
  const pieces = piecesOf(trace, [...before_ids, ...matched_ids, ...round.draft_ids]);
  const [before, matched] = [before_ids, matched_ids].map((ids) => pieces.splice(0, ids.length).join(""));
  const copied = pieces.map((piece, n) => h(n === i ? "mark.is-here" : "mark", piece));
  return [
    h(
      "p",
      `Copied from token ${start + 1} on, in the ${in_prompt ? "prompt" : "output so far"}, where the same underlined text came before:`,
    ),
    h("blockquote.ds-source", "…", before, h("u", matched), copied),
  ];
}

function bars({ trace, round, i, position, guess }) {
  const weight = ({ id, p, q }) =>
    (id === guess || id === round.emitted_ids[i] ? 1 : 0) + Math.max(p, q ?? 0);
  const shown = position.candidates
    .toSorted((a, b) => weight(b) - weight(a))
    .slice(0, BARS)
    .sort((a, b) => b.p - a.p);
  const series = [
    ["p", "target p"],
    ["q", "draft q"],
    ["residual", "residual"],
  ].filter(([key]) => shown.some((c) => c[key] !== null));
  const bar = (value, key) =>
    h(`.ds-meter.is-${key}`, h("i", { style: { "--share": value } }), percent(value));
  return [
    h(
      ".ds-keys",
      series.map(([key, name]) => h(`span.ds-key.is-${key}`, name)),
    ),
    h(
      ".ds-bars",
      shown.map((c) => [
        h("bdi", visible(labelOf(trace, c.id))),
        h(
          "div",
          series.map(([key]) => bar(c[key] ?? 0, key)),
        ),
      ]),
    ),
  ];
}

function numbers(f) {
  const { trace, round, i, position, guess, sampling } = f;
  const lines = [];
  if (position.ratio !== null) {
    const { p, q } = f.candidate(guess);
    lines.push(`p/q = ${number(p)} / ${number(q)} = ${number(position.ratio)}`);
    lines.push(
      `draw ${number(position.draw)} ${position.draw < position.ratio ? "<" : "≥"} min(1, p/q) = ${number(Math.min(1, position.ratio))}`,
    );
  } else if (!sampling && guess !== undefined && round.states[i] !== "discarded") {
    lines.push(
      `argmax p = id ${round.target_ids[i]} ${guess === round.target_ids[i] ? "=" : "≠"} guess, id ${guess}`,
      "Greedy uses no ratio and no draw.",
    );
  }
  if (position.overlap !== null) lines.push(`Σ min(p, q) = ${number(position.overlap)}`);
  if (position.confidence !== null) lines.push(`draft's confidence = ${number(position.confidence)}`);
  const keys = ["p", "q", "residual"].filter((key) => position.candidates.some((c) => c[key] !== null));
  const row = (c) =>
    h(
      "tr",
      h("td", h("bdi", visible(labelOf(trace, c.id)))),
      h("td", c.id),
      keys.map((key) => h("td", number(c[key]))),
    );
  const head = h(
    "tr",
    ["token", "id", ...keys].map((name) => h("th", { scope: "col" }, name)),
  );
  return [
    lines.map((line) => h("p.ds-mono", line)),
    h("table.ds-table.ds-mono", h("thead", head), h("tbody", position.candidates.map(row))),
  ];
}

export function inspector() {
  const title = h("h3.ds-title");
  const words = h(".ds-words", { "aria-live": "polite" });
  const picture = h("div");
  const figures = h("div");
  // One <details> for good, so that it stays open from token to token.
  const element = h(
    "section.ds-card.ds-inspector",
    title,
    words,
    picture,
    h("details", h("summary", "Show the numbers"), figures),
  );

  function show(view, index, i, before) {
    const round = view.trace.rounds[index];
    title.textContent = `${roundName(view.trace, index)}, position ${i + 1}`;
    figures.parentElement.hidden = isSketched(view.trace);
    const miss = i === round.accepted && view.misses?.[index] && missWords(view.misses[index], round);
    if (isSketched(view.trace)) return void fill(words, serverWords(view.trace, round, i), miss);
    const f = facts(view, round, i, before);
    const explain = { accepted, correction, discarded, bonus, plain }[round.states[i]];
    const ended = i === Math.max(0, round.draft_ids.length - 1) && whyDraftEnded(f);
    fill(
      words,
      h("p", explain(f)),
      miss,
      round.outside_vocabulary && f.trace.head?.vocabulary && i === round.accepted && h("p", outside(f)),
      round.source && f.guess !== undefined && source(f),
      ended && h("p.ds-hint", ended),
      view.wording.note && f.guess !== undefined && h("p.ds-hint", view.wording.note),
    );
    fill(picture, bars(f));
    fill(figures, numbers(f));
  }

  /** On a narrow page it lies below what was tapped. */
  function bringIntoView() {
    const { top, bottom } = words.getBoundingClientRect();
    if (top < 0 || bottom > innerHeight) element.scrollIntoView({ block: "nearest" });
  }
  return { element, show, bringIntoView };
}
