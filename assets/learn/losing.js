// A winning and a losing run as yield against cost, and the loser with other draft lengths.
import { fixed, h } from "../viewer/dom.js";
import { whatIfCard } from "../explore/what-if.js";
import { sum } from "./formulas.js";
import { bar, runOrigin } from "./parts.js";

export function losing({ data: { sky, loss } }) {
  const full = Math.max(
    ...[sky, loss].flatMap(({ trace, cost }) => [trace.summary.tokens_per_pass, sum(Object.values(cost))]),
  );
  const ledger = (title, { trace: { summary }, cost }) => {
    const blocks = [
      [cost.drafting, "draft"],
      [cost.checking, "target"],
      [cost.rest, "waste"],
    ];
    return [
      h(
        "h3.ln-verdict",
        `${title}: `,
        h(`b${summary.speedup < 1 ? ".ln-slower" : ""}`, `${fixed(summary.speedup, 2)}×`),
      ),
      h(
        ".ln-bars",
        bar(
          "a round yields",
          [[summary.tokens_per_pass, "good"]],
          full,
          `${fixed(summary.tokens_per_pass, 2)} tokens`,
        ),
        bar("and costs", blocks, full, `${fixed(sum(Object.values(cost)), 2)} steps`),
      ),
    ];
  };
  const key = (kind, words) => h(`span.ln-key.is-${kind}`, words);
  const element = [
    ledger("The win, about the sky", sky),
    ledger("The loss, a poem", loss),
    h(
      ".ln-choices",
      key("draft", "drafting"),
      key("target", "checking"),
      key("waste", "other"),
      h("span.ds-hint", "Averages over each run's rounds"),
    ),
    whatIfCard(loss),
    runOrigin(loss.trace),
  ];
  return { element };
}
