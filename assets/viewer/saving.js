// Saving, exporting and linking, all from what the browser already holds. The server keeps no runs.
import { button, h } from "./dom.js";

const DATA_SLOT = '"@view@"';
const PLOTLY_SLOT = "/*@plotly@*/";

export function download(name, text, type) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** The file that a view was made from. */
function documentOf(view) {
  if (view.trace) return view.trace;
  const columns = view.columns.map(({ label, error, run }) => ({ label, error, trace: run?.trace ?? null }));
  return { format: 1, kind: "comparison", columns };
}

export function saveButton(view) {
  return button("Save JSON", () => {
    const saved = documentOf(view);
    download(`${saved.kind}.json`, JSON.stringify(saved), "application/json");
  });
}

/** A button that says for a moment how its action went. */
function reporting(label, action) {
  const element = button(label, async () => {
    element.textContent = await action().catch(() => "That failed");
    setTimeout(() => (element.textContent = label), 2500);
  });
  return element;
}

let shell = null;

async function fetchText(name) {
  const response = await fetch(new URL(`../${name}`, import.meta.url), { priority: "low" });
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

/** Fetch an export's page ahead of need, so that exporting outlives the server. */
export function prepareExport() {
  shell ??= Promise.all(["shell.txt", "plotly.js"].map(fetchText));
  shell.catch(() => (shell = null));
  return shell;
}

export async function exportView(view, name) {
  const [page, plotly] = await prepareExport();
  const [head, tail] = page.split(DATA_SLOT);
  // With no "<" left, nothing in the data can close its script element.
  const data = JSON.stringify(view).replaceAll("<", "\\u003c");
  download(name, head + data + tail.replace(PLOTLY_SLOT, () => plotly), "text/html");
}

const exportButton = (view) =>
  reporting("Export HTML", () => exportView(view, `${documentOf(view).kind}.html`).then(() => "Exported"));

/** The buttons of a run or a comparison. */
export const resultActions = (view, makeLink) =>
  h(".ds-actions", saveButton(view), exportButton(view), makeLink && linkButton(makeLink));

const LONGEST_LINK = 8000; // servers and proxies refuse addresses much beyond this

export const linkButton = (makeLink) =>
  reporting("Copy link", async () => {
    const link = makeLink();
    if (link.length > LONGEST_LINK) return "Too long: save it instead";
    history.replaceState(null, "", link);
    try {
      await navigator.clipboard.writeText(link);
      return "Copied";
    } catch {
      return "It is in the address bar";
    }
  });
