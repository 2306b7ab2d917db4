// The formula under four sliders, beside the runs that were measured.
import { fill, fixed, h } from "../viewer/dom.js";
import { plot } from "../viewer/plots.js";
import { breakEven, expectedSpeedup, expectedTokens } from "./formulas.js";
import { picker, slider, times } from "./parts.js";

const [BLUE, GREEN] = ["#3472d8", "#2f9e63"];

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

const curve = (name, y, line) => ({
  name,
  x: y.map((_, i) => i + 1),
  y,
  mode: "lines",
  line,
  hoverinfo: "skip",
});

const NEAR_PEAK = 0.98;

/** A peak is often flat, and then noise in v would pick its highest point. So it is a range of lengths. */
function peakOf(speedups) {
  const top = Math.max(...speedups);
  const near = (speedup) => speedup >= NEAR_PEAK * top;
  return { top, first: speedups.findIndex(near) + 1, last: speedups.findLastIndex(near) + 1 };
}

/** What the run itself showed. No slider changes it. */
function measured(run) {
  const length = run.fixed ? `at γ = ${run.gamma}` : `with drafts of varying length, about ${run.gamma}`;
  const speedup = Math.max(...run.replayed);
  const best = run.replayed.indexOf(speedup) + 1;
  return [
    h("span.ds-hint.ln-prompt", `Run ${run.number}: “${run.prompt}”`),
    [`This run, ${length}, measured `, times(run.speedup), ". "],
    run.disturbed && "Its timings were disturbed, so no best length is named.",
    best > 0 && [
      `By a replay of its text, the best fixed length is ${best}, at a predicted `,
      times(speedup),
      ".",
    ],
  ];
}

/** No control moves another, except that picking a run sets them all. So the same settings give the same figure. */
export function arithmetic({ data: { points, plots, longest } }) {
  const runs = Object.values(points);
  let run;
  const sliders = [
    slider([h("b", "α"), " chance that a guess is accepted"], { min: 0, max: 1, step: 0.01 }, show),
    slider([h("b", "γ"), " guesses a round"], { min: 1, max: longest }, show),
    slider([h("b", "c"), " cost of one guess"], { min: 0, max: 1, step: 0.01 }, show),
    slider(["rise of ", h("b", "v"), " with γ (100% is as measured)"], { min: 0, max: 400 }, show, "%"),
  ];
  const recorded = picker(
    "Start from a run",
    runs.map(({ number, title }) => [h("span.ln-number", number), title]),
    (n) => {
      run = runs[n];
      [run.alpha, run.gamma, run.c, 100].forEach((value, i) => sliders[i].set(value));
      fill(itself, measured(run));
      show();
    },
  );
  const result = h(".ln-stack", { role: "status" });
  const itself = h("p.ln-measured");
  const assumption = h("p.ds-hint");
  const byLength = plot(plots.lengths, { label: "Speed-up against draft length" });
  const map = plot(plots.map, { label: "Tokens a round against a round's cost, with the measured runs" });

  function show() {
    const [alpha, gamma, c, rise] = sliders.map((one) => one.value());
    // Rounded as it is printed, so that a reader's own sum comes out the same.
    const checks = run.checks.slice(1).map((v) => Math.round(100 + rise * (v - 1)) / 100);
    const formula = checks.map((v, i) => expectedSpeedup(alpha, i + 1, c, v));
    const [v, speedup] = [checks[gamma - 1], formula[gamma - 1]];
    const { top: peak, first, last } = peakOf(formula);
    const lengths = `${first}${last === longest ? " and beyond" : last > first ? ` to ${last}` : ""}`;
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
        times(speedup, " by the formula"),
      ),
      h(
        "p",
        [`The formula peaks around γ = ${lengths}, at `, times(peak), ". "],
        even === null
          ? `At γ = ${gamma} even a perfect draft loses.`
          : `At γ = ${gamma} it breaks even at α = ${fixed(even, 2)}.`,
      ),
    );
    fill(
      assumption,
      `Run ${run.number} timed v up to γ = ${run.timed}. Past that, v is taken to grow with the positions, as in step 7.`,
    );
    const atPeak = formula.slice(first - 1, last);
    const plateau = { x: atPeak.map((_, i) => first + i), y: atPeak };
    const lines = [
      curve("formula", formula, { color: BLUE }),
      ...(run.replayed.length
        ? [curve(`run ${run.number}, replayed`, run.replayed, { color: GREEN, dash: "dot" })]
        : []),
      { ...marker("your γ", [gamma, speedup], "circle", 9), showlegend: false },
      { ...marker("peak", [first, peak], "diamond-open", 11), ...plateau },
    ];
    const yaxis = Math.max(2, Math.ceil(1.1 * Math.max(peak, ...run.replayed)));
    byLength.update(extended(plots.lengths, lines, { yaxis }));
    const top = (own, name) => Math.ceil(1.08 * Math.max(own, ...runs.map((one) => one[name])));
    const yours = { ...marker("your sliders", [cost, tokens], "circle-open", 24), hoverinfo: "skip" };
    map.update(extended(plots.map, [yours], { xaxis: top(cost, "cost"), yaxis: top(tokens, "tokens") }));
  }

  recorded.select(Object.keys(points).indexOf("sky"));
  const element = [
    recorded.element,
    h(
      ".ln-pair.is-sliders",
      sliders.map((one) => one.element),
    ),
    result,
    itself,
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
  ];
  return { element };
}
