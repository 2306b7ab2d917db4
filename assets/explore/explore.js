// The Explore tab's view.
import { fixed } from "../viewer/dom.js";
import { onVisit, openedWith } from "../web/address.js";
import { runViewer } from "./run.js";
import { stage } from "../web/stage.js";

function describe({ trace }) {
  const speedup = trace.summary.speedup;
  return `${trace.prompt.slice(0, 28)}${trace.prompt.length > 28 ? "…" : ""}${speedup ? ` ${fixed(speedup, 2)}×` : ""}`;
}

export function mount(root) {
  const shown = stage(root, "explore", { makeViewer: runViewer, describe });
  onVisit("explore", shown.show);

  let live = null; // the run in progress, which an example may have pushed off the stage

  return (message) => {
    shown.status.receive(message);
    if (message.type === "open") {
      const linked = message.link.recording && message.link.recording === openedWith("explore", "recording");
      const round = Number.parseInt(linked && openedWith("explore", "round"));
      const result = { ...message, round: round ? round - 1 : undefined };
      if (result.running) live = result;
      shown.show(result);
    } else if (message.type === "round") {
      Object.assign(live.view.trace.labels, message.labels);
      live.view.trace.rounds.push(message.round);
      if (shown.shown() === live) shown.viewer().addRound(message.round);
    } else if (message.type === "finish") {
      // The final view comes without the rounds, which have arrived already.
      Object.assign(live.view, message.view, { trace: Object.assign(live.view.trace, message.view.trace) });
      if (shown.shown() === live) shown.viewer().finish();
      shown.keep(live);
    }
  };
}
