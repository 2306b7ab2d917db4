// The formula under four sliders, beside the runs that were measured.
import { fill, fixed, h } from "../viewer/dom.js";
import { plot } from "../viewer/plots.js";
import { breakEven, expectedSpeedup, expectedTokens } from "./formulas.js";
import { picker, slider } from "./parts.js";

const [BLUE, GREEN] = ["#3472d8", "#2f9e63"];

/** `figure` with more lines, on axes that reach the given tops. */
function extended(figure, lines, tops) {
  const axes = Object.entries(tops).map(([axis, top]) => [axis, { ...figure.layout[axis], range: [0, top] }]);
  return { data: [...figure.data, ...lines], layout: { ...figure.layout, ...Object.fromEntries(axes) } };
}

const marker = (name, [x, y], symbol, size, color = BLUE) => ({
  name,
  x: [x],
  y: [y],
  mode: "markers",
  marker: { symbol, size, color, line: { width: 2, color } },
  hovertemplate: "%{y:.2f}<extra></extra>",
});

const curve = (name, y, line) => ({
  name,
  x: y.map((_, i) => i + 1),
  y,
  mode: "lines",
  line,
  hoverinfo: "skip",
});

export function arithmetic({ data: { points, plots, longest } }) {
  const runs = Object.values(points);
  let run = null; // the measured run whose terms the sliders hold
  const moved = () => ((run = null), recorded.select(null), show());
  // A longer draft is a dearer check, so v follows γ as far as the run measured it.
  function lengthened() {
    const v = run?.checks[sliders[1].value()];
    if (v === undefined) return moved();
    sliders[3].set(v);
    show();
  }
  const sliders = [
    slider([h("b", "α"), " chance that a guess is accepted"], { min: 0, max: 1, step: 0.01 }, moved),
    slider([h("b", "γ"), " guesses a round"], { min: 1, max: longest }, lengthened),
    slider([h("b", "c"), " cost of one guess"], { min: 0, max: 1, step: 0.01 }, moved),
    slider([h("b", "v"), " cost of the check"], { min: 0.5, max: 6, step: 0.01 }, moved),
  ];
  const recorded = picker(
    "Load a run",
    runs.map(({ number, title }) => [h("span.ln-number", number), title]),
    (n) => {
      run = runs[n];
      [run.alpha, run.gamma, run.c, run.v].forEach((value, i) => sliders[i].set(value));
      show();
    },
  );
  const result = h(".ln-stack", { role: "status" });
  const assumption = h("p.ds-hint");
  const byLength = plot(plots.lengths, { label: "Predicted speed-up against draft length" });
  const map = plot(plots.map, { label: "Tokens a round against a round's cost, with the measured runs" });

  function show() {
    const [alpha, gamma, c, v] = sliders.map((one) => one.value());
    const speedup = expectedSpeedup(alpha, gamma, c, v);
    const checks = run ? run.checks.slice(1) : Array(longest).fill(v);
    const formula = checks.map((check, i) => expectedSpeedup(alpha, i + 1, c, check));
    const replayed = run?.replayed.length && !run.disturbed ? run.replayed : null;
    const peak = Math.max(...(replayed ?? formula));
    const best = (replayed ?? formula).indexOf(peak) + 1;
    const basis = replayed
      ? "Replaying this run's text"
      : run
        ? "By the formula"
        : `With v held at ${fixed(v, 2)}`;
    const [tokens, cost] = [expectedTokens(alpha, gamma), gamma * c + v];
    const even = breakEven(gamma, c, v);
    fill(
      result,
      h(
        "p.ln-verdict",
        `${fixed(tokens, 2)} tokens ÷ (`,
        h("span.ln-role.is-draft", `${gamma} × ${fixed(c, 2)} drafting`),
        " + ",
        h("span.ln-role.is-target", `${fixed(v, 2)} checking`),
        ") = ",
        h(`b${speedup < 1 ? ".ln-slower" : ""}`, `${fixed(speedup, 2)}× predicted`),
        speedup < 1 && ", a slowdown",
        run?.gamma === gamma && `; ${fixed(run.speedup, 2)}× measured`,
      ),
      h(
        "p",
        run?.disturbed
          ? "This run's timings were disturbed, so no best γ is named. "
          : `${basis}, the best γ is ${best}${best === checks.length ? " or more" : ""}, at a predicted ${fixed(peak, 2)}×. `,
        even === null
          ? `At γ = ${gamma} even a perfect draft loses. `
          : `At γ = ${gamma} it breaks even at α = ${fixed(even, 2)}. `,
      ),
    );

    fill(
      assumption,
      run
        ? "Here v grows with γ, as this run measured it."
        : "With v held fixed. In practice v grows with γ, so the best length is shorter.",
    );
    const lines = [
      curve("formula", formula, { color: BLUE }),
      ...(replayed ? [curve("replay", replayed, { color: GREEN, dash: "dot" })] : []),
      { ...marker("your γ", [gamma, speedup], "circle", 9), showlegend: false },
      ...(run?.disturbed
        ? []
        : [marker("best γ", [best, peak], "diamond-open", 13, replayed ? GREEN : BLUE)]),
    ];
    const yaxis = Math.max(2, Math.ceil(1.1 * Math.max(peak, ...formula)));
    const xaxis = checks.length + 0.5;
    byLength.update(extended(plots.lengths, lines, { xaxis, yaxis }));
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
      h("div", h("h3.ds-title", "Every draft length"), byLength.element, assumption),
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
