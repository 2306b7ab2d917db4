// The Tune tab's view. Reports live here, in the browser; the server keeps none.
import { dropFromAddress, linkTo, openTab } from "../web/address.js";
import { isLost } from "../web/connection.js";
import { button, count, h } from "../viewer/dom.js";
import { clipped } from "../web/earlier.js";
import { download, exportView, linkButton } from "../viewer/saving.js";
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

function sampled(result) {
  const kept = result.view.report.prompts.filter(({ sample }) => sample);
  return new Map(kept.map((prompt) => [prompt.index, prompt]));
}

function withoutText(report) {
  const stripped = (prompt) => ({
    ...prompt,
    text: null,
    sample: null,
    missed: {},
    settings: { ...prompt.settings, ...(prompt.settings?.stop && { stop: null }) },
  });
  const prompts = report.servers ? report.prompts : report.prompts.map(stripped);
  const options = Object.entries(report.template_options).filter(([, value]) =>
    ["boolean", "number"].includes(typeof value),
  );
  // The conclusions quote the rest, and are worked out again wherever a report is opened.
  return {
    ...report,
    prompts,
    diagnoses: undefined,
    engines: undefined,
    advice: undefined,
    template_options: Object.fromEntries(options),
    skipped: report.skipped.map(({ index }) => ({ index, reason: "The reason was left out with the text." })),
    warnings: report.warnings.filter((note) => !note.startsWith("The server at")),
    settings: { ...report.settings, system: null, stop: [] },
  };
}

function actions(result, exportPage) {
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
    exportPage && view.csv && button("Export HTML", exportPage),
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
    const exportPage = () => {
      const report = withText ? reportOf(result) : withoutText(reportOf(result));
      trigger("apply", { report: JSON.stringify(report), export: true });
    };
    // The server keeps no report, so it is handed the part that holds this prompt.
    function open(index, row, position) {
      const { report } = result.view;
      const part = { ...report, prompts: [samples.get(index)], checks: [], skipped: [] };
      const { draft, draft_length: length } = report.results[row];
      trigger("apply", {
        report: JSON.stringify(part),
        origin: result.origin,
        drill: { draft, length, position },
      });
    }
    const samples = sampled(result);
    const goOn = () => resume(result, { report: JSON.stringify(reportOf(result)) });
    const resumable = result.view.report.resume_key && !result.running;
    return reportViewer(result, {
      actions: actions(result, settled && exportPage),
      drill: { open, canOpen: (index) => settled && samples.has(index) },
      reprice,
      resume: resumable && button("Resume", goOn, { disabled: isLost() }),
    });
  }
  const kind = { verb: "Tune", draw, describe, grow, resumes: true };
  const { receive, resume } = stage(root, trigger, "tune", kind);
  return (message) => {
    if (message.type === "drilled") return openTab("explore", message.result);
    if (message.type === "exported") return exportView(message.view, "report.html");
    if (message.type !== "prices") return receive(message);
    if (reprice) return reprice(message.prices);
    receive({
      type: "error",
      text: "Prices apply to a finished report of drafts. Show one, then open them.",
    });
  };
}
