// One place in a text, where a chain had a near miss and a tree went on.
import { fill, h, reveal } from "../viewer/dom.js";
import { roundText } from "../viewer/tokens.js";
import { placeOfToken, treeOf } from "../viewer/tree.js";
import { drawTrack } from "../explore/track.js";
import { treeMask } from "../explore/tree-mask.js";
import { picker, prose, runOrigin } from "./parts.js";

const STAGES = ["A chain", "A tree", "Its mask"];

export function tree({ data, parts }) {
  const text = h("p.ln-written");
  const box = h(".ds-track-box", { tabindex: 0, role: "group", "aria-label": "The round" });
  const caption = h(".ln-caption", { role: "status" });

  function show(stage) {
    const run = stage ? data.tree : data.sky;
    const { trace } = run;
    const [index, token] = run.near;
    const round = trace.rounds[index];
    const lastId = trace.rounds[index - 1]?.emitted_ids.at(-1) ?? trace.start_ids.at(-1);
    const before = trace.rounds.slice(0, index).flatMap((earlier) => earlier.pieces);
    const place = placeOfToken(round, token);
    fill(
      text,
      h("span.ds-hint", `Round ${index + 1} of the answer to “${trace.prompt}”`),
      before.length > 6 && "…",
      before.slice(-6).join(""),
      roundText(trace, round),
    );
    fill(
      box,
      stage < 2 ? drawTrack(run, round, lastId) : treeMask(trace, round, lastId, treeOf(round).spots[place]),
    );
    const marked = box.querySelectorAll(`[data-position="${place}"]`);
    marked.forEach((chip) => chip.classList.add("is-picked"));
    if (marked.length) reveal(box, marked[0]);
    fill(caption, prose(parts[STAGES[stage].toLowerCase()]));
  }

  const stages = picker("Show", STAGES, show);
  return {
    element: [stages.element, text, box, caption, runOrigin(data.tree.trace)],
    enter: () => stages.select(0),
  };
}
