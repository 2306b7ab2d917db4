// What the stage says above a result, or in place of one.
import { button, card, h } from "../viewer/dom.js";
import { backTo } from "./address.js";
import { download } from "../viewer/saving.js";
import { headline } from "../viewer/verdict.js";
import { isLost, UNREACHABLE } from "./connection.js";
import { isRefused } from "./storage.js";

const NAMED = 3;
const SOURCES = { tune: "the report", compare: "the comparison" };

const notice = (words, label, action) =>
  h(".ds-notice", h("p", words), action && !isLost() && button(label, action));

/** The viewer of a request with nothing to draw: a link's, or that of a job that was cut off. */
export function emptyViewer({ interrupted, held }, verb) {
  const arrived = held
    ? "What had arrived is kept, and is drawn once the server answers."
    : "No result had arrived.";
  const words = interrupted
    ? { headline: "Interrupted.", detail: arrived }
    : { headline: "Not run yet.", detail: `The link filled in the form. Press ${verb} to measure it.` };
  const save = () => download(`${held.kind}.json`, JSON.stringify(held), "application/json");
  const element = card(
    null,
    headline({ tone: "unknown", ...words }),
    held && h("p", button("Save JSON", save)),
  );
  return { element, dispose() {} };
}

/** For a result that another tab handed over. */
export const wayBack = ({ from }) =>
  from in SOURCES &&
  h(
    ".ds-back",
    button(`← Back to ${SOURCES[from]}`, () => backTo(from)),
  );

export const storageNotice = ({ view, origin }) =>
  isRefused() &&
  Boolean(view) &&
  origin === "live" &&
  notice(
    "This browser's storage is full or turned off, so a reload may lose this result. Save it to keep it.",
  );

export function interruptionNotice({ interrupted }, runAgain) {
  const words = [
    interrupted && "A lost connection or a reload interrupted this run.",
    isLost() && `${UNREACHABLE} Your work is kept, and saving still works.`,
  ].filter(Boolean);
  return words.length > 0 && notice(words.join(" "), "Run again", runAgain);
}

/** Says so whenever the form does not describe the result. `labels` are of the boxes that differ. */
export function mismatchNotice({ view, held, origin, missing = [] }, labels, putBack) {
  if (!view && !held)
    return missing.length > 0 && notice(["The form differs from the link.", ...missing].join(" "));
  if (!labels.length && !missing.length) return null;
  const listed = labels.length > NAMED ? [...labels.slice(0, NAMED), "more"] : labels;
  const differing = labels.length > 0 && `They differ in ${new Intl.ListFormat("en-GB").format(listed)}.`;
  const words = ["The form above does not describe the result below.", differing, ...missing];
  // A recording's own button puts its settings back.
  const action = labels.length > 0 && origin !== "recording" && putBack;
  return notice(words.filter(Boolean).join(" "), "Restore its settings", action);
}
