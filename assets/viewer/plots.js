// Draws the figures that the server built. plotly is fetched when the first plot scrolls into view.
import { card, h } from "./dom.js";

let loading;

function plotly() {
  loading ??= globalThis.Plotly
    ? Promise.resolve(globalThis.Plotly)
    : new Promise((resolve, reject) => {
        const src = new URL("../plotly.js", import.meta.url);
        document.head.append(h("script", { src, onload: () => resolve(globalThis.Plotly), onerror: reject }));
      });
  return loading;
}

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

  async function draw() {
    if (!seen || !element.clientWidth || element.clientWidth === drawnWidth) return;
    const first = !drawnWidth;
    drawnWidth = element.clientWidth;
    // plotly writes into what it is given, and views are saved and exported later.
    const { data, layout } = structuredClone(figure);
    await (
      await plotly()
    ).react(canvas, data, { ...layout, width: drawnWidth }, { displayModeBar: false, showTips: false });
    if (first) {
      canvas.on("plotly_afterplot", placeBand);
      canvas.on(
        "plotly_click",
        ({ points }) => points[0].customdata !== undefined && pick?.(points[0].customdata),
      );
    }
    placeBand();
  }

  const sight = new IntersectionObserver(
    (entries) => {
      seen ||= entries.some((entry) => entry.isIntersecting);
      setTimeout(draw);
    },
    { rootMargin: "200px" },
  );
  const size = new ResizeObserver(() => setTimeout(draw));
  sight.observe(element);
  size.observe(element);

  return {
    element,
    mark(from, to) {
      span = [from, to];
      placeBand();
    },
    update(next) {
      figure = next;
      drawnWidth &&= -1;
      draw();
    },
    dispose() {
      seen = false;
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
