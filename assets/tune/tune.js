// The Tune tab's view. Reports live here, in the browser; the server keeps none.
import { dropFromAddress, linkTo } from "../web/address.js";
import { isLost } from "../web/connection.js";
import { button, count, h } from "../viewer/dom.js";
import { clipped } from "../web/earlier.js";
import { download, linkButton } from "../viewer/saving.js";
import { reportViewer } from "./report.js";
import { serverReportViewer } from "./servers.js";
import { savePrices } from "./step-times.js";
import { stage } from "../web/stage.js";
import { recall, remember } from "../web/storage.js";

const TEXT_SETTINGS = ["system", "stop"];
let withText = recall("prompt text") ?? true;

/** A running sweep is redrawn only now and then. What it has found since is in `later`. */
function reportOf({ view: { report }, later = {} }) {
  const grown = Object.entries(later).map(([name, added]) => [name, [...report[name], ...added]]);
  return { ...report, ...Object.fromEntries(grown) };
}

function grow(result, { type, added }) {
  if (type !== "grown") return;
  result.later ??= {};
  for (const [name, items] of Object.entries(added)) (result.later[name] ??= []).push(...items);
}

function withoutText(report) {
  const stripped = (prompt) => ({
    ...prompt,
    text: null,
    settings: { ...prompt.settings, ...(prompt.settings?.stop && { stop: null }) },
  });
  const prompts = report.servers ? report.prompts : report.prompts.map(stripped);
  return { ...report, prompts, settings: { ...report.settings, system: null, stop: [] } };
}

function actions(result) {
  const { view, link } = result;
  function onchange({ target }) {
    withText = remember("prompt text", target.checked);
    if (!withText) TEXT_SETTINGS.forEach((name) => dropFromAddress("tune", name));
  }
  function save() {
    const report = reportOf(result);
    download("report.json", JSON.stringify(withText ? report : withoutText(report)), "application/json");
  }
  const shared = () => Object.entries(link).filter(([name]) => withText || !TEXT_SETTINGS.includes(name));
  const text = h("input", { type: "checkbox", checked: withText, onchange });
  return h(
    ".ds-actions",
    h("label.ds-tune-check", text, "with the prompts' text"),
    button("Save JSON", save),
    view.csv && button("Save CSV", () => download("results.csv", view.csv, "text/csv")),
    view.prices && savePrices(() => view.prices),
    linkButton(() => linkTo("tune", Object.fromEntries(shared()))),
  );
}

function describe({ view: { target, report }, interrupted }) {
  const state = (report.resume_key || report.finished === false) && !interrupted && "unfinished";
  const how = report.servers ? "servers" : report.prices && "other prices";
  return [clipped(target, 28), count(report.prompts.length, "prompt"), how, state];
}

export function mount(root, trigger) {
  let reprice = null; // of the report on show

  function draw(result) {
    const settled = !result.running && !result.view.report.servers;
    const held = () => ({ report: JSON.stringify(reportOf(result)), origin: result.origin });
    reprice = settled && ((prices) => trigger("apply", { ...held(), prices }));
    if (result.view.report.servers) return serverReportViewer(result, { actions: actions(result) });
    const goOn = () => resume(result, { report: JSON.stringify(reportOf(result)) });
    const resumable = result.view.report.resume_key && !result.running;
    return reportViewer(result, {
      actions: actions(result),
      reprice,
      resume: resumable && button("Resume", goOn, { disabled: isLost() }),
    });
  }
  const kind = { verb: "Tune", draw, describe, grow, resumes: true };
  const { receive, resume } = stage(root, trigger, "tune", kind);
  return (message) => {
    if (message.type !== "prices") return receive(message);
    if (reprice) return reprice(message.prices);
    receive({
      type: "error",
      text: "Prices apply to a finished report of drafts. Show one, then open them.",
    });
  };
}
