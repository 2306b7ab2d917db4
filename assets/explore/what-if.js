// Redraws a greedy run for another draft length. The cuts are exact; the time is predicted.
import { card, count, fill, fixed, h } from "../viewer/dom.js";
import { chip, labelOf } from "../viewer/tokens.js";

const DRAWN_AT_ONCE = 300;

export function whatIfCard({ trace, whatIf, tree }) {
  const pieces = trace.rounds.flatMap((round) => round.pieces);
  const best = whatIf.reduce((a, b) => (b.speedup > a.speedup ? b : a));
  const ran = !tree && whatIf.find((option) => option.length === trace.settings.draft_length);
  const start = ran || best;
  const slider = h("input", {
    type: "range",
    min: 1,
    max: whatIf.length,
    value: start.length,
    "aria-label": "What-if draft length",
    oninput: draw,
  });
  const length = h("b.ds-place");
  const sentence = h("p", { "aria-live": "polite" });
  const text = h(".ds-replayed", { tabindex: 0, role: "group", "aria-label": "Predicted rounds" });

  const roundsOnly = ({ rounds }) => [
    h("b", `${fixed(pieces.length / rounds.length, 2)} tokens a pass`),
    ` in ${count(rounds.length, "round")}. The timings were disturbed, so no speed is predicted.`,
  ];
  const prediction = (option) => [
    h("b", `Predicted: ${fixed(option.speedup, 2)}×`),
    `${option.speedup < 1 ? ", a slowdown," : ""} in ${count(option.rounds.length, "round")}. `,
    option === best
      ? "That is the best fixed length for this text."
      : `The best fixed length is ${best.length}, at ${fixed(best.speedup, 2)}×.`,
    (tree || option === ran) &&
      ` ${tree ? "The tree" : "This run"} measured ${fixed(trace.summary.speedup, 2)}×.`,
  ];

  function draw() {
    const option = whatIf[slider.value - 1];
    length.textContent = `draft length ${option.length}`;
    fill(sentence, option.speedup === null ? roundsOnly(option) : prediction(option));
    let done = 0;
    const boxes = option.rounds.map(([emitted, own]) => {
      const accepted = emitted - 1;
      const tokens = pieces.slice(done, done + emitted).map((piece, i) => {
        const shown = piece || labelOf(trace, trace.output_ids[done + i]);
        return h(`span.ds-token.is-${i < accepted ? "accepted" : own}`, shown.replaceAll("\n", "↵"));
      });
      const wrong = own === "correction" && trace.draft_choices?.[done + accepted];
      if (Number.isInteger(wrong)) tokens.splice(accepted, 0, chip(labelOf(trace, wrong), "rejected"));
      done += emitted;
      return h("span.ds-replayed-round", tokens);
    });
    fill(text, boxes);
  }

  // A long run's boxes would hold up its opening, and they are far down the page.
  if (pieces.length > DRAWN_AT_ONCE) setTimeout(draw, 500);
  else draw();
  const note = h(
    "p.ds-hint",
    "Each box is one target pass. The rounds are exact for this text; the speed-up is predicted from this run's measured costs.",
  );
  const element = card(
    tree ? "What if the draft were a chain of its first choices?" : "What if the draft had another length?",
    h(".ds-player", slider, length),
    sentence,
    text,
    note,
  );
  element.classList.add("ds-what-if");
  return element;
}
