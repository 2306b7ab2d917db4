// Explains one spot of a tree round: what became of its token, and of the target's prediction after it.
import { count, percent } from "../viewer/dom.js";
import { chip, hasCut, labelOf } from "../viewer/tokens.js";
import { guessesAfter, pathTo } from "../viewer/tree.js";
import { after, candidateIn, number } from "./position.js";

const PLACES = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"];

const listed = (items) => items.map((item, n) => [n > 0 && (n === items.length - 1 ? " and " : ", "), item]);

/** A token is decided in its parent's row. A replayed round has no rows. */
function facts({ trace, wording }, round, spot, before) {
  const parent = spot.parent ?? spot;
  const show = (id, state) => chip(labelOf(trace, id), state);
  return {
    round,
    spot,
    parent,
    show,
    named: (other) => show(other.id, other.state),
    position: round.positions[parent.number],
    siblings: guessesAfter(parent),
    winner: parent.children.find(({ state, own }) => own || state === "accepted"),
    sampling: trace.settings.temperature > 0,
    drafter: wording.subject,
    after: after(trace, [...before, ...pathTo(parent).map(({ id }) => id)]),
    gave: count(round.emitted_ids.length, "token"),
  };
}

function guessed({ spot, siblings, after, drafter, named }) {
  const place = spot.rank in PLACES ? `${PLACES[spot.rank]} guess` : `guess number ${spot.rank + 1}`;
  if (siblings.length === 1) return [after, `${drafter} guessed `, named(spot), ". "];
  return [after, `${drafter}'s ${place} was `, named(spot), ". "];
}

/** The siblings share the range from 0 to 1 in their order, each as much of it as its p. */
function share({ position, siblings }, spot) {
  const chances = siblings.slice(0, spot.rank + 1).map(({ id }) => candidateIn(position, id).p);
  const to = chances.reduce((a, b) => a + b);
  return { p: chances.at(-1), from: to - chances.at(-1), to };
}

function drawn(f) {
  if (!f.position) return "";
  const { p, from, to } = share(f, f.spot);
  if (!p) return "The target gives it no probability, so no draw could pick it: ";
  const where = f.spot.state === "accepted" ? "inside" : "outside";
  return `The target gives it ${percent(p)}, so it owns the draws from ${number(from)} to ${number(to)}. The one draw here was ${number(f.position.draw)}, which is ${where}: `;
}

function accepted(f) {
  const chain = f.spot.rank > 0 && " Without this branch, the round would have been cut here.";
  const why = f.sampling ? drawn(f) || "It was " : "That is the target's first choice, so it is ";
  return [guessed(f), why, "accepted.", chain];
}

function rejected(f) {
  const instead = f.winner.own
    ? ["No guess here passed, so the path ends with the target's own ", f.named(f.winner), "."]
    : ["The path goes on through its sibling ", f.named(f.winner), "."];
  const why = f.sampling ? drawn(f) || "It was " : "That is not the target's first choice, so it is ";
  return [guessed(f), why, "rejected. ", instead];
}

function discarded(f) {
  const wrong = pathTo(f.spot).find(({ state }) => state === "rejected");
  if (!wrong) return ["The text had ended, so the guess ", f.named(f.spot), " was never judged."];
  const agreed = !f.sampling && f.round.target_ids[f.parent.number] === f.spot.id;
  return [
    "The guess ",
    f.named(f.spot),
    " was never judged",
    agreed && ", though the target predicted it too",
    ". It comes after the rejected ",
    f.named(wrong),
    ", so it continues a text that was never written.",
  ];
}

function correction(f) {
  const opening = [f.after, `${f.drafter} guessed `, listed(f.siblings.map(f.named))];
  const [they, them] = f.siblings.length > 1 ? ["them", "those"] : ["it", "that"];
  const ending = ` so this one pass still gave ${f.gave}.`;
  if (!f.sampling)
    return [
      opening,
      ", but the target's first choice is ",
      f.named(f.spot),
      `. The path ends with that token,${ending}`,
    ];
  const missed =
    f.position &&
    ` The target gives ${they} ${percent(f.position.ratio)}, and the draw of ${number(f.position.draw)} is not lower.`;
  return [
    opening,
    ".",
    missed,
    " ",
    f.named(f.spot),
    ` was drawn from the target's tokens other than ${them},${ending}`,
  ];
}

const bonus = (f) => [
  "The path reached the tip of a branch, and the same pass had also predicted what follows it. So the target adds ",
  f.named(f.spot),
  ` at no extra cost: ${f.gave} from one pass.`,
];

const plain = (f) => [
  f.after,
  "the target chose ",
  f.named(f.spot),
  ". Nothing was drafted, so this pass gave one token, as in ordinary decoding.",
];

const root = ({ round }) =>
  round.drafted
    ? `The tree grows from the text's last token. The target reads that and ${count(round.drafted, "guess")} in ONE pass, and predicts after each.`
    : "Nothing was drafted, so the target reads the text's last token alone.";

function prediction({ round, spot, show, sampling }) {
  const id = round.target_ids[spot.number];
  if (id === undefined) return null;
  const used = spot.children.some(({ state, own }) => own || state === "accepted");
  const p = percent(candidateIn(round.positions[spot.number], id).p);
  const opening = [
    `After it the target ${sampling ? "favours" : "predicts"} `,
    show(id, used ? "plain" : "discarded"),
    ` (${p})`,
  ];
  if (used) return [opening, "."];
  return [opening, spot.state === "accepted" ? ", but the text had ended." : ", which goes unused."];
}

function steps(f) {
  const { position, siblings, round, parent } = f;
  if (!position || !siblings.length || !f.winner) return [];
  if (!f.sampling) {
    const ids = siblings.map(({ id }) => id);
    const best = round.target_ids[parent.number];
    return [
      `argmax p = id ${best} ${ids.includes(best) ? "∈" : "∉"} guesses {${ids.join(", ")}}`,
      "Greedy uses no ratio and no draw.",
    ];
  }
  const sum = siblings.map(({ id }) => number(candidateIn(position, id).p)).join(" + ");
  return [
    `Σ p of the guesses = ${siblings.length > 1 ? `${sum} = ` : ""}${number(position.ratio)}`,
    `draw ${number(position.draw)} ${position.draw < position.ratio ? "<" : "≥"} Σ p`,
    "The guesses are the draft's top choices, not draws, so q plays no part.",
  ];
}

/** `before` is the ids that precede the round. The bars and numbers are those of the row that decided the spot. */
export function explainSpot(view, round, spot, before) {
  const f = facts(view, round, spot, before);
  const explain = spot.parent
    ? { accepted, rejected, discarded, correction, bonus, plain }[spot.state]
    : root;
  return {
    paragraphs: [explain(f), prediction(f)].filter(Boolean),
    atCut: hasCut(round) && Boolean(spot.parent && f.winner?.own),
    position: f.position,
    wanted: f.parent.children.map(({ id }) => id),
    steps: steps(f),
  };
}
