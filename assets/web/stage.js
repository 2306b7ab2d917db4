// What Explore and Compare share: the status strip, the result on show, and this visit's earlier results.
import { linkTo } from "./address.js";
import { button, fill, h } from "../viewer/dom.js";
import { statusStrip } from "./feed.js";
import { exportButton, linkButton, saveButton } from "../viewer/saving.js";

const KEPT = 8;

/** `makeViewer(view, options)` draws a result, and `describe(view)` names it in the list of earlier ones. */
export function stage(root, tab, { makeViewer, describe }) {
  const status = statusStrip();
  const earlier = h("nav.ds-earlier", { "aria-label": "Earlier runs" });
  const slot = h("div");
  const kept = [];
  let shown = null;
  let viewer = null;
  fill(root, status.element, earlier, slot);

  function list() {
    slot.classList.toggle("is-running", Boolean(shown.running));
    const item = (result) =>
      button(describe(result.view), () => show(result), {
        "aria-pressed": String(result === shown),
        disabled: Boolean(shown.running),
      });
    fill(
      earlier,
      kept.some((result) => result !== shown) && [h("span.ds-hint", "This visit"), kept.map(item)],
    );
  }

  /** `result` is { view, origin, link, running }. */
  function show(result) {
    viewer?.dispose();
    shown = result;
    const link = () => {
      const round = result.link.recording && viewer.selectedRound?.();
      return linkTo(tab, Number.isInteger(round) ? { ...result.link, round: round + 1 } : result.link);
    };
    const actions = h(
      ".ds-actions",
      saveButton(result.view),
      exportButton(result.view),
      result.link && linkButton(link),
    );
    viewer = makeViewer(result.view, { origin: result.origin, running: result.running, actions });
    fill(slot, viewer.element);
    viewer.selectFirst?.(result.round);
    if (!result.running) keep(result);
    list();
  }

  function keep(result) {
    result.running = false;
    if (result.origin !== "recording" && !kept.includes(result)) kept.unshift(result);
    kept.splice(KEPT);
    list();
  }

  return { status, show, keep, viewer: () => viewer, shown: () => shown };
}
