// What an average round yields against what it costs, for several runs on one scale.
import { fixed, h } from "../viewer/dom.js";
import { sum } from "./formulas.js";
import { bar, times } from "./parts.js";

const total = (cost) => sum(Object.values(cost));
const key = (kind, words) => h(`span.ln-key.is-${kind}`, words);

/** `runs` are by title. */
export function ledgers(runs) {
  const full = Math.max(
    ...Object.values(runs).flatMap(({ trace, cost }) => [trace.summary.tokens_per_pass, total(cost)]),
  );
  const ledger = ([title, { trace, cost }]) => {
    const { speedup, tokens_per_pass: tokens } = trace.summary;
    const blocks = [
      [cost.drafting, "draft"],
      [cost.checking, "target"],
      [cost.rest, "waste"],
    ];
    return [
      h("h3.ln-verdict", `${title}: `, times(speedup)),
      h(
        ".ln-bars.ln-ledger",
        bar("a round yields", [[tokens, "good"]], full, `${fixed(tokens, 2)} tokens`),
        bar("and costs", blocks, full, `${fixed(total(cost), 2)} steps`),
      ),
    ];
  };
  return [
    Object.entries(runs).map(ledger),
    h(
      ".ln-choices",
      key("draft", "drafting"),
      key("target", "checking"),
      key("waste", "other"),
      h("span.ds-hint", "Averages over each run's rounds"),
    ),
  ];
}
