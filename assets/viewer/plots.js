// Draws the figures that the server built: at once when in sight, else when the page is idle or printed.
import { card, h } from "./dom.js";

const QUIET_MILLISECONDS = 1500;

const stale = new Set(); // a function for each plot that may need drawing
let loading;
let timer;

function loadPlotly() {
  const onerror = () => (loading = null); // the server is out of reach, so a later plot tries again
  loading ??= new Promise((onload) =>
    document.head.append(h("script", { src: new URL("../plotly.js", import.meta.url), onload, onerror })),
  );
  return loading;
}

/** Waits for a pause in the reader's input, and never takes the processor from a run that is being timed. */
function drawWhenIdle(delay = QUIET_MILLISECONDS) {
  clearTimeout(timer);
  if (!stale.size) return;
  timer = setTimeout(async () => {
    if (document.querySelector(".is-running, .ds-working:not([hidden])")) return drawWhenIdle();
    const mine = timer;
    if (globalThis.Plotly) await stale.values().next().value?.();
    else await loadPlotly();
    if (timer === mine) drawWhenIdle(0);
  }, delay);
}

for (const input of ["keydown", "pointerdown"]) addEventListener(input, () => drawWhenIdle(), true);
addEventListener("beforeprint", () => stale.forEach((draw) => draw()));

/**
 * A plot that follows its box's width. `pick(customdata)` is called on a click.
 * Returns its element, `mark(from, to)` to shade a span of the x axis, `update(figure)` and `dispose()`.
 */
export function plot(figure, { label, pick } = {}) {
  const canvas = h(".ds-canvas");
  const band = h(".ds-band", { hidden: true });
  const style = { "min-height": `${figure.layout.height}px` };
  const element = h(".ds-plot", { role: "img", "aria-label": label, style }, canvas, band);
  let span = null;
  let drawnWidth = 0;
  let seen = false;
  let disposed = false;

  // An overlay, because asking plotly to move a shape redraws every bar.
  function placeBand() {
    const { xaxis, yaxis } = canvas._fullLayout ?? {};
    band.hidden = !(span && xaxis);
    if (band.hidden) return;
    const [left, right] = span.map((x) => Math.min(xaxis._length, Math.max(0, xaxis.l2p(x))));
    const box = {
      left: xaxis._offset + left,
      width: right - left,
      top: yaxis._offset,
      height: yaxis._length,
    };
    for (const [side, pixels] of Object.entries(box)) band.style[side] = `${pixels}px`;
  }

  // With plotly loaded this draws before its first await, which printing relies on.
  async function draw() {
    stale.delete(draw);
    if (!element.clientWidth || element.clientWidth === drawnWidth) return;
    if (!globalThis.Plotly) await loadPlotly();
    if (disposed || element.clientWidth === drawnWidth) return;
    const first = !drawnWidth;
    drawnWidth = element.clientWidth;
    // plotly writes into what it is given, and views are saved and exported later.
    const { data, layout } = structuredClone(figure);
    // A plot that can be dragged would swallow the swipe that scrolls the page.
    const dragmode = matchMedia("(any-pointer: coarse)").matches ? false : "zoom";
    const options = { displayModeBar: false, showTips: false };
    await globalThis.Plotly.react(canvas, data, { ...layout, width: drawnWidth, dragmode }, options);
    if (first) {
      canvas.on("plotly_afterplot", placeBand);
      canvas.on(
        "plotly_click",
        ({ points }) => points[0].customdata !== undefined && pick?.(points[0].customdata),
      );
    }
    placeBand();
  }

  function refresh() {
    if (disposed) return;
    if (seen) return draw();
    stale.add(draw);
    drawWhenIdle();
  }

  const sight = new IntersectionObserver(
    (entries) => {
      seen ||= entries.some((entry) => entry.isIntersecting);
      setTimeout(refresh);
    },
    { rootMargin: "200px" },
  );
  const size = new ResizeObserver(() => setTimeout(refresh));
  sight.observe(element);
  size.observe(element);
  refresh();

  return {
    element,
    mark(from, to) {
      span = [from, to];
      placeBand();
    },
    update(next) {
      figure = next;
      drawnWidth &&= -1;
      refresh();
    },
    dispose() {
      disposed = true;
      stale.delete(draw);
      sight.disconnect();
      size.disconnect();
      globalThis.Plotly?.purge(canvas);
    },
  };
}

/** A plot in a titled card, as `card` beside the plot's own members. */
export function plotCard(title, figure, pick) {
  const drawn = plot(figure, { label: title, pick });
  return { ...drawn, card: card(title, drawn.element) };
}
