// A winning and a losing run as yield against cost, the loser with other draft lengths, and a winner under load.
import { whatIfCard } from "../explore/what-if.js";
import { count, fixed, h } from "../viewer/dom.js";
import { ledgers } from "./ledger.js";
import { bar, runOrigin, times } from "./parts.js";

function underLoad({ loads }) {
  const full = Math.max(...loads.flatMap((load) => [load.alone, load.drafted]));
  const rate = (label, value, kind) => bar(label, [[value, kind]], full, `${fixed(value, 1)} a second`);
  return loads.map(({ batch, alone, drafted, draft_length: length, speedup }) => [
    h("h3.ln-verdict", `${count(batch, "request")} at a time: `, times(speedup)),
    h(
      ".ln-bars.ln-ledger",
      rate("target alone", alone, "target"),
      rate(`with γ = ${length}`, drafted, "draft"),
    ),
  ]);
}

export function losing({ data: { sky, loss, loads } }) {
  const runs = { "The win, about the sky": sky, "The loss, a poem": loss };
  return {
    element: [
      ledgers(runs),
      whatIfCard(loss),
      runOrigin(loss.trace),
      h("h3.ds-title", "Tokens a second under load, prompts included"),
      underLoad(loads),
      runOrigin(loads, ` (${loads.draft.precision})`),
    ],
  };
}
