// A winning and a losing run as yield against cost, and the loser with other draft lengths.
import { whatIfCard } from "../explore/what-if.js";
import { ledgers } from "./ledger.js";
import { runOrigin } from "./parts.js";

export function losing({ data: { sky, loss } }) {
  const runs = { "The win, about the sky": sky, "The loss, a poem": loss };
  return { element: [ledgers(runs), whatIfCard(loss), runOrigin(loss.trace)] };
}
