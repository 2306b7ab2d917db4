// The Explore tab's view.
import { onVisit, openedWith } from "./address.js";
import { runViewer } from "./run.js";
import { stage } from "./stage.js";

function describe({ trace }) {
  const speedup = trace.summary.speedup;
  return `${trace.prompt.slice(0, 28)}${trace.prompt.length > 28 ? "…" : ""}${speedup ? ` ${speedup.toFixed(2)}×` : ""}`;
}

export function mount(root) {
  const shown = stage(root, "explore", { makeViewer: runViewer, describe });
  onVisit("explore", shown.show);

  return (message) => {
    shown.status.receive(message);
    if (message.type === "open") {
      const linked = message.link.recording && message.link.recording === openedWith("explore", "recording");
      const round = Number.parseInt(linked && openedWith("explore", "round"));
      shown.show({ ...message, round: round ? round - 1 : undefined });
    } else if (!shown.shown()?.running) {
      // Another result has taken the stage, so the rest of this run has nowhere to go.
    } else if (message.type === "round") {
      shown.viewer().addRound(message.round, message.labels);
    } else if (message.type === "finish") {
      shown.viewer().finish(message.view);
      shown.keep();
    }
  };
}
