// A draft model and a trained head on one prompt: the formula's terms side by side.
import { fill, fixed, h } from "../viewer/dom.js";
import { expectedSpeedup } from "./formulas.js";
import { ledgers } from "./ledger.js";
import { cells, grid, origin, shortName, slider, times } from "./parts.js";

export function deployed({ data: { deployed: runs } }) {
  const [model, head] = runs;
  const term = (symbol, words) => [h("b", symbol), ` ${words}`];
  const rows = [
    ["parameters", ({ trace }) => `${Math.round(trace.draft.parameters / 1e6)}M`],
    [term("α", "chance of acceptance"), ({ point }) => fixed(point.alpha, 2)],
    [term("γ", "guesses a round"), ({ point }) => String(point.gamma)],
    [term("E", "tokens a round"), ({ point }) => fixed(point.tokens, 2)],
    [term("c", "cost of one guess"), ({ point }) => fixed(point.c, 2)],
    [term("v", "cost of the check"), ({ point }) => fixed(point.v, 2)],
  ];
  const { target, environment } = head.trace;
  const element = [
    grid(
      "The formula's terms for a draft model and for a head",
      ["Measured", "draft model", "EAGLE-3 head"],
      rows.map(([name, value]) => h("tr", cells(name, ...runs.map(value)))),
    ),
    ledgers({ "The draft model": model, "The head": head }),
    betterHead(head.point),
    origin(
      false,
      `${shortName(model.trace.draft.name)} and a head drafting for ${shortName(target.name)}, on ${environment.hardware}`,
    ),
  ];
  return { element };
}

/** What a head that guesses better would give, at the costs that were measured. */
function betterHead({ gamma, c, v }) {
  const result = h("p.ln-verdict", { role: "status" });
  const alpha = slider("With more training, say α is", { min: 0, max: 1, step: 0.05, value: 0.8 }, show);
  function show() {
    const speedup = expectedSpeedup(alpha.value(), gamma, c, v);
    fill(result, "At the head's c and v, that is ", times(speedup, " by the formula"), ".");
  }
  show();
  return [alpha.element, result];
}
