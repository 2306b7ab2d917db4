// Two recorded rounds, a stage at a time, on the track that Explore uses.
import { fill, h, reveal } from "../viewer/dom.js";
import { chip, labelOf, roundText } from "../viewer/tokens.js";
import { drawTrack } from "../explore/track.js";
import { picker, primary, prose, runOrigin } from "./parts.js";

const [DRAFTED, PASSED, COMPARED, CUT, FINISHED] = [0, 1, 2, 3, 4];

// [the caption's heading in the step's text, which round, how far it has got]
const STAGES = [
  ["Draft", "cut", DRAFTED],
  ["One pass", "cut", PASSED],
  ["Compare", "cut", COMPARED],
  ["Cut", "cut", CUT],
  ["Correction", "cut", FINISHED],
  ["Next draft", "bonus", DRAFTED],
  ["All match", "bonus", COMPARED],
  ["Bonus", "bonus", FINISHED],
];

/** The finished track, with all that is not yet known taken back out. */
function trackAt(run, index, reached) {
  const { trace } = run;
  const round = trace.rounds[index];
  const track = drawTrack(run, round, trace.rounds[index - 1]?.emitted_ids.at(-1) ?? trace.start_ids.at(-1));
  const all = (selector) => [...track.querySelectorAll(selector)];
  const unjudge = (selector, ids, known) =>
    all(selector).forEach((cell, i) => known(i) || fill(cell, chip(labelOf(trace, ids[i]))));
  unjudge(".ds-guess", round.draft_ids, (i) => reached >= (i <= round.accepted ? COMPARED : CUT));
  unjudge(".ds-predicted", round.target_ids, (i) => reached >= (i === round.accepted ? FINISHED : CUT));
  if (reached < CUT) {
    all(".ds-cut").forEach((cut) => cut.remove());
    all(".is-wrong").forEach((read) => read.classList.remove("is-wrong"));
  }
  track.classList.toggle("is-drafting", reached === DRAFTED);
  track.classList.toggle("is-passing", reached === PASSED);
  return track;
}

export function round({ data: { sky }, parts }) {
  const { trace } = sky;
  const text = h("p.ln-written");
  const box = h(".ds-track-box", { tabindex: 0, role: "group", "aria-label": "The round" });
  const caption = h(".ln-caption", { role: "status" });
  const next = primary("", () => stages.select((current + 1) % STAGES.length));
  const stages = picker(
    "",
    STAGES.map(([name]) => name),
    show,
  );
  let current = 0;

  function show(stage) {
    current = stage;
    const [name, which, reached] = STAGES[stage];
    const index = sky[which];
    const before = trace.rounds.slice(0, index).flatMap((earlier) => earlier.pieces);
    fill(
      text,
      h("span.ds-hint", `Round ${index + 1} of the answer to “${trace.prompt}”`),
      before.length > 6 && "…",
      before.slice(-6).join(""),
      reached === FINISHED ? roundText(trace, trace.rounds[index]) : h("span.ln-cursor"),
    );
    fill(box, trackAt(sky, index, reached));
    if (reached === FINISHED) reveal(box, box.querySelector(".is-correction, .is-bonus"));
    fill(caption, prose(parts[name.toLowerCase()]));
    fill(next, stage < STAGES.length - 1 ? "What happens next?" : "Start again");
  }

  stages.select(0);
  stages.element.setAttribute("aria-label", "Stages");
  return { element: [stages.element, text, box, caption, h(".ln-choices", next), runOrigin(trace)] };
}
