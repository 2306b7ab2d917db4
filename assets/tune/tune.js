// The Tune tab's view. Reports live here, in the browser; the server keeps none.
import { linkTo } from "../web/address.js";
import { button, count, fill, h } from "../viewer/dom.js";
import { statusStrip } from "../web/feed.js";
import { download, linkButton } from "../viewer/saving.js";
import { reportViewer } from "./report.js";

const KEPT = 8;
let resuming = null;

/** The report to resume, after a line that differs each time, so that the server sees every press. */
export const held = () => `${Date.now()}\n${JSON.stringify(resuming)}`;

function withoutText(report) {
  const prompts = report.prompts.map((prompt) => ({ ...prompt, text: null }));
  return { ...report, prompts, settings: { ...report.settings, system: null } };
}

function actions({ view, link }) {
  const text = h("input", { type: "checkbox", checked: true });
  const save = () => {
    const saved = text.checked ? view.report : withoutText(view.report);
    download("report.json", JSON.stringify(saved), "application/json");
  };
  return h(
    ".ds-actions",
    h("label.ds-tune-check", text, "with the prompts' text"),
    button("Save JSON", save),
    view.csv && button("Save CSV", () => download("results.csv", view.csv, "text/csv")),
    linkButton(() => linkTo("tune", link)),
  );
}

export function mount(root, trigger) {
  const status = statusStrip();
  const earlier = h("nav.ds-earlier", { "aria-label": "Earlier sweeps" });
  const slot = h("div");
  let kept = [];
  let shown = null;
  let viewer = null;
  fill(root, status.element, earlier, slot);

  function show(result) {
    const { report } = result.view;
    const resume = () => {
      resuming = report;
      trigger("submit");
    };
    viewer?.dispose();
    shown = result;
    viewer = reportViewer(result, {
      actions: actions(result),
      resume: report.resume_key && !result.running && button("Resume", resume),
    });
    fill(slot, viewer.element);
    const item = (other) =>
      button(
        `${other.view.target.slice(0, 40)}, ${count(other.view.report.prompts.length, "prompt")}`,
        () => show(other),
        { "aria-pressed": String(other === shown), disabled: Boolean(shown.running) },
      );
    fill(earlier, kept.some((other) => other !== shown) && [h("span.ds-hint", "This visit"), kept.map(item)]);
  }

  return (message) => {
    status.receive(message);
    if (message.type === "begin") {
      // A feed that was cut off leaves its last partial report, which can still be saved or resumed.
      kept.forEach((other) => (other.running = false));
    } else if (message.type === "open") {
      if (message.origin !== "recording") kept = [message, ...kept.filter((other) => !other.running)];
      kept.splice(KEPT);
      show(message);
    }
  };
}
