// The Compare tab's view.
import { count } from "../viewer/dom.js";
import { linkTo, openTab } from "../web/address.js";
import { comparisonViewer } from "./comparison.js";
import { clipped } from "../web/earlier.js";
import { prepareExport, resultActions } from "../viewer/saving.js";
import { stage } from "../web/stage.js";

function draw({ id, view, origin, link, runs }) {
  function open(run) {
    const place = view.columns.findIndex((column) => column.run === run);
    openTab("explore", { id: `${id} ${place}`, view: run, origin, ...runs[place] });
  }
  const actions = resultActions(view, link && (() => linkTo("compare", link)));
  return comparisonViewer(view, { origin, actions, open });
}

function describe({ view: { columns } }) {
  const prompt = columns.find(({ run }) => run)?.run.trace.prompt ?? "";
  return [clipped(prompt, 28), count(columns.length, "column")];
}

export function mount(root, trigger) {
  prepareExport().catch(console.warn);
  return stage(root, trigger, "compare", { verb: "Compare", draw, describe }).receive;
}
