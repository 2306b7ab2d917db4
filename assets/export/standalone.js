// The entry point of an exported page.
import { comparisonViewer } from "../compare/comparison.js";
import { fill, h } from "../viewer/dom.js";
import { runViewer } from "../explore/run.js";
import { saveButton } from "../viewer/saving.js";

const dark = matchMedia("(prefers-color-scheme: dark)");
const followTheme = () => document.body.classList.toggle("dark", dark.matches);
dark.addEventListener("change", followTheme);
followTheme();

const view = JSON.parse(document.getElementById("view").textContent);
const options = (shown) => ({ origin: "recording", actions: h(".ds-actions", saveButton(shown)) });
const slot = h("div");
let viewer = null;

function showRun(run) {
  viewer?.dispose();
  viewer = runViewer(run, options(run));
  fill(slot, viewer.element);
  viewer.selectFirst();
}

function openColumn(run) {
  showRun(run);
  slot.scrollIntoView();
}

const comparison = view.columns && comparisonViewer(view, { ...options(view), open: openColumn }).element;
fill(document.querySelector("main"), h("h1.ds-brand", "Draftscope"), comparison, slot);
if (view.trace) showRun(view);
