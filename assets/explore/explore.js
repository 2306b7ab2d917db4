// The Explore tab's view.
import { count, duration, fixed } from "../viewer/dom.js";
import { linkTo, onVisit, openedWith } from "../web/address.js";
import { clipped } from "../web/earlier.js";
import { passesUpTo } from "../viewer/rounds.js";
import { runViewer } from "./run.js";
import { prepareExport, resultActions } from "../viewer/saving.js";
import { stage } from "../web/stage.js";

function draw({ view, origin, running, link, round: asked }) {
  const href = () => {
    const round = link.recording && viewer.selectedRound();
    return linkTo("explore", Number.isInteger(round) ? { ...link, round: round + 1 } : link);
  };
  const viewer = runViewer(view, { origin, running, actions: resultActions(view, href) });
  const linked = link.recording && link.recording === openedWith("explore", "recording");
  const round = Number.parseInt(linked && openedWith("explore", "round"));
  return { ...viewer, selectFirst: () => viewer.selectFirst(round ? round - 1 : asked) };
}

function describe({ view: { trace } }) {
  const { speedup, timing } = trace.summary;
  return [clipped(trace.prompt, 28), speedup && timing !== "disturbed" && `${fixed(speedup, 2)}×`];
}

function grow(result, message, viewer) {
  const { view } = result;
  if (message.type === "round") {
    Object.assign(view.trace.labels, message.labels);
    view.trace.rounds.push(message.round);
    viewer?.addRound(message.round);
  } else if (message.type === "verdict") {
    viewer?.showVerdict(message.view);
  } else if (message.type === "finish") {
    // The final view comes without the rounds, which have arrived already.
    Object.assign(view, message.view, { trace: Object.assign(view.trace, message.view.trace) });
    result.running = false;
    viewer?.finish();
  }
}

/** Make a trace that can be saved from the rounds that arrived. */
function cutShort({ view }) {
  const { trace } = view;
  trace.output_ids = trace.rounds.flatMap((round) => round.emitted_ids);
  trace.text = trace.rounds.flatMap((round) => round.pieces).join("");
  const seconds = trace.rounds.reduce((sum, round) => sum + round.seconds, 0);
  Object.assign(trace.summary, { decode_seconds: seconds, total_seconds: trace.prefill_seconds + seconds });
  const arrived = `${count(trace.output_ids.length, "token")} from ${count(passesUpTo(trace, trace.rounds.length), "target pass")}`;
  const detail = `${arrived} had arrived.`;
  view.verdict = { tone: "unknown", headline: "Interrupted.", detail, notes: trace.warnings };
  view.timing = `${duration(seconds)} for ${arrived}`;
}

export function mount(root, trigger) {
  const { receive, visit } = stage(root, trigger, "explore", { verb: "Run", draw, describe, grow, cutShort });
  onVisit("explore", visit);
  prepareExport().catch(console.warn);
  return receive;
}
