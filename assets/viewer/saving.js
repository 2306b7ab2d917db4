// Saving, exporting and linking, all from what the browser already holds. The server keeps no runs.
import { button, h } from "./dom.js";

const DATA_SLOT = '"@view@"';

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

export const exportButton = (view) =>
  reporting("Export HTML", async () => {
    const response = await fetch(new URL("../shell.txt", import.meta.url));
    if (!response.ok) throw new Error(response.statusText);
    // With no "<" left, nothing in the data can close its script element.
    const data = JSON.stringify(view).replaceAll("<", "\\u003c");
    download(
      `${documentOf(view).kind}.html`,
      (await response.text()).replace(DATA_SLOT, () => data),
      "text/html",
    );
    return "Exported";
  });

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
