// The Compare tab's view.
import { openTab } from "../web/address.js";
import { comparisonViewer } from "./comparison.js";
import { stage } from "../web/stage.js";

export function mount(root) {
  const makeViewer = (view, options) =>
    comparisonViewer(view, {
      ...options,
      open: (run) => openTab("explore", { view: run, origin: options.origin }),
    });
  const describe = (view) =>
    view.columns
      .map((column) => column.label)
      .join(", ")
      .slice(0, 48);
  const shown = stage(root, "compare", { makeViewer, describe });

  let live = null; // the comparison in progress, which an example may have pushed off the stage

  return (message) => {
    shown.status.receive(message);
    if (message.type === "open") {
      if (message.running) live = message;
      shown.show(message);
    } else if (message.type === "finish") {
      shown.keep(live);
      if (shown.shown() === live) shown.show(live);
    }
  };
}
