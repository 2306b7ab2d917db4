// The formula under four sliders, beside the runs that were measured.
import { fill, fixed, h } from "../viewer/dom.js";
import { plot } from "../viewer/plots.js";
import { bestLength, breakEven, expectedSpeedup, expectedTokens } from "./formulas.js";
import { picker, slider } from "./parts.js";

const BLUE = "#3472d8";

/** `figure` with more lines, on axes that reach the given tops. */
function extended(figure, lines, tops) {
  const axes = Object.entries(tops).map(([axis, top]) => [axis, { ...figure.layout[axis], range: [0, top] }]);
  return { data: [...figure.data, ...lines], layout: { ...figure.layout, ...Object.fromEntries(axes) } };
}

const marker = (name, [x, y], symbol, size) => ({
  name,
  x: [x],
  y: [y],
  mode: "markers",
  marker: { symbol, size, color: BLUE, line: { width: 2, color: BLUE } },
  hovertemplate: "%{y:.2f}<extra></extra>",
});

export function arithmetic({ data: { points, plots, longest } }) {
  const runs = Object.values(points);
  const moved = () => (recorded.select(null), show());
  const sliders = [
    slider([h("b", "α"), " chance that a guess is accepted"], { min: 0, max: 1, step: 0.01 }, moved),
    slider([h("b", "γ"), " guesses a round"], { min: 1, max: longest }, moved),
    slider([h("b", "c"), " cost of one guess"], { min: 0, max: 1, step: 0.01 }, moved),
    slider([h("b", "v"), " cost of the check"], { min: 0.5, max: 5, step: 0.01 }, moved),
  ];
  const recorded = picker(
    "Load a run",
    runs.map(({ number, title }) => [h("span.ln-number", number), title]),
    (n) => {
      const { alpha, gamma, c, v } = runs[n];
      [alpha, gamma, c, v].forEach((value, i) => sliders[i].set(value));
      show(runs[n]);
    },
  );
  const result = h(".ln-stack", { role: "status" });
  const byLength = plot(plots.lengths, { label: "Predicted speed-up against draft length" });
  const map = plot(plots.map, { label: "Tokens a round against a round's cost, with the measured runs" });

  function show(run) {
    const [alpha, gamma, c, v] = sliders.map((one) => one.value());
    const speedup = (length) => expectedSpeedup(alpha, length, c, v);
    const [tokens, cost] = [expectedTokens(alpha, gamma), gamma * c + v];
    const [best, even] = [bestLength(alpha, c, v, longest), breakEven(gamma, c, v)];
    fill(
      result,
      h(
        "p.ln-verdict",
        `${fixed(tokens, 2)} tokens ÷ (`,
        h("span.ln-role.is-draft", `${gamma} × ${fixed(c, 2)} drafting`),
        " + ",
        h("span.ln-role.is-target", `${fixed(v, 2)} checking`),
        ") = ",
        h(`b${speedup(gamma) < 1 ? ".ln-slower" : ""}`, `${fixed(speedup(gamma), 2)}× predicted`),
        speedup(gamma) < 1 && ", a slowdown",
        run && `; ${fixed(run.tokens / run.cost, 2)}× measured`,
      ),
      h(
        "p",
        `The best γ is ${best}${best === longest ? " or more" : ""}, at ${fixed(speedup(best), 2)}×. `,
        even === null
          ? `At γ = ${gamma} even a perfect draft loses. `
          : `At γ = ${gamma} it breaks even at α = ${fixed(even, 2)}. `,
      ),
    );

    const lengths = Array.from({ length: longest }, (_, i) => i + 1);
    const curve = {
      x: lengths,
      y: lengths.map(speedup),
      mode: "lines",
      line: { color: BLUE },
      showlegend: false,
      hoverinfo: "skip",
    };
    const lines = [
      curve,
      marker("your γ", [gamma, speedup(gamma)], "circle", 9),
      marker("best γ", [best, speedup(best)], "diamond-open", 13),
    ];
    byLength.update(extended(plots.lengths, lines, { yaxis: Math.max(3, Math.ceil(speedup(best) * 1.1)) }));
    const top = (own, name) => Math.ceil(1.08 * Math.max(own, ...runs.map((one) => one[name])));
    const yours = { ...marker("your sliders", [cost, tokens], "circle-open", 24), hoverinfo: "skip" };
    map.update(extended(plots.map, [yours], { xaxis: top(cost, "cost"), yaxis: top(tokens, "tokens") }));
  }

  recorded.select(Object.keys(points).indexOf("sky"));
  const element = [
    h(
      ".ln-pair.is-sliders",
      sliders.map((one) => one.element),
    ),
    result,
    h(
      ".ln-pair",
      h(
        "div",
        h("h3.ds-title", "Every draft length"),
        byLength.element,
        h("p.ds-hint", "With v held fixed. In practice v grows with γ, so the best length is shorter."),
      ),
      h(
        "div",
        h("h3.ds-title", "The map: yield against cost"),
        map.element,
        h("p.ds-hint", "Above the break-even line, speculation wins. The numbered dots are measured runs."),
      ),
    ),
    recorded.element,
  ];
  return { element };
}
