// What the stage says above a result, or in place of one.
import { button, card, h } from "../viewer/dom.js";
import { labelOf } from "./form.js";
import { headline } from "../viewer/verdict.js";
import { isLost, UNREACHABLE } from "./connection.js";

const NAMED = 3;

const notice = (words, label, action) =>
  h(".ds-notice", h("p", words), action && !isLost() && button(label, action));

/** The viewer of a request that has no result: a link's, or that of a job that was cut off early. */
export function emptyViewer({ interrupted }, verb) {
  const words = interrupted
    ? { headline: "Interrupted.", detail: "No result had arrived." }
    : { headline: "Not run yet.", detail: `The link filled in the form. Press ${verb} to measure it.` };
  return { element: card(null, headline({ tone: "unknown", ...words })), dispose() {} };
}

export function interruptionNotice({ interrupted }, runAgain) {
  const words = [
    interrupted && "A lost connection or a reload interrupted this run.",
    isLost() && `${UNREACHABLE} Your work is kept, and saving still works.`,
  ].filter(Boolean);
  return words.length > 0 && notice(words.join(" "), "Run again", runAgain);
}

/** Says so whenever the form does not describe the result. `names` are the boxes that differ. */
export function mismatchNotice({ view, origin, missing = [] }, names, putBack) {
  if (!view) return missing.length > 0 && notice(["The form differs from the link.", ...missing].join(" "));
  if (!names.length && !missing.length) return null;
  const labels = [...new Set(names.map(labelOf))];
  const listed = labels.length > NAMED ? [...labels.slice(0, NAMED), "more"] : labels;
  const differing = names.length > 0 && `They differ in ${new Intl.ListFormat("en-GB").format(listed)}.`;
  const words = ["The form above does not describe the result below.", differing, ...missing];
  // A recording's own button puts its settings back.
  const action = names.length > 0 && origin !== "recording" && putBack;
  return notice(words.filter(Boolean).join(" "), "Restore its settings", action);
}
