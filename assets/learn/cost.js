// The measured cost of n positions, in one pass and in n.
import { count, fill, fixed, h } from "../viewer/dom.js";
import { plot } from "../viewer/plots.js";
import { origin, shortName, slider, timeBars } from "./parts.js";

export function cost({ data }) {
  const { one_pass: together, a_pass_each: apart, model } = data.costs;
  const range = { min: 2, max: together.length, value: data.sky.trace.settings.draft_length + 1 };
  const positions = slider("Positions to check", range, show);
  const box = h(".ln-stack");
  const panels = [
    ["This CPU, in the run about the sky", data.plots.costs, data.costs],
    ["The same, with stock PyTorch", data.plots.stock, data.stock_costs],
  ].map(([title, figure, costs]) => ({
    title,
    costs,
    drawn: plot(figure, { label: `${title}: cost against positions` }),
    note: h("p.ds-hint"),
  }));

  function show() {
    const n = positions.value();
    const steps = (costs) => fixed(costs.one_pass[n - 1] / costs.a_pass_each[0], 2);
    fill(
      box,
      timeBars(n, together[n - 1], apart[n - 1], apart.at(-1)),
      h("p.ln-verdict", h("b", `${count(n, "position")} cost ${steps(data.costs)} target steps, not ${n}.`)),
    );
    for (const { drawn, note, costs } of panels) {
      drawn.mark(n - 0.3, n + 0.3);
      fill(note, `One pass over ${count(n, "position")}: ${steps(costs)} steps`);
    }
  }

  show();
  const element = [
    positions.element,
    box,
    h(
      ".ln-pair",
      panels.map(({ title, drawn, note }) => h("div", h("h3.ds-title", title), drawn.element, note)),
    ),
    origin(
      false,
      `${shortName(model.name)} on ${data.environment.hardware}; measured medians, with the first curve scaled to the run's own checks`,
    ),
  ];
  return { element };
}
