// A comparison: the verdict, the table, the texts, the race and where the time went.
import { textColumns } from "./columns.js";
import { card, h } from "../viewer/dom.js";
import { plotCard } from "../viewer/plots.js";
import { race } from "./race.js";
import { legend } from "../viewer/tokens.js";
import { headline, promptLine, provenance, warnings } from "../viewer/verdict.js";

function table({ headings, columns, outcome }) {
  const row = ({ label, cells }, index) => {
    const won = outcome.winners.includes(index);
    const badge = won && h("span.ds-badge.is-live", outcome.winners.length > 1 ? "tie" : "winner");
    return h(
      won ? "tr.is-winner" : "tr",
      h("th", { scope: "row" }, label, " ", badge),
      cells.map((cell) => h("td", cell)),
    );
  };
  const head = h(
    "tr",
    ["pair", ...headings].map((name) => h("th", { scope: "col" }, name)),
  );
  const figures = h("table.ds-table", h("thead", head), h("tbody", columns.map(row)));
  return h(".ds-scroll", { tabindex: 0, role: "group", "aria-label": "Figures" }, figures);
}

/** `open(run)` shows one column in full. */
export function comparisonViewer(view, { origin, actions = null, open }) {
  const { outcome, columns } = view;
  const traces = columns.filter(({ run }) => run).map(({ run }) => run.trace);
  const tone = outcome.disturbed ? "disturbed" : outcome.winners.length ? "faster" : "unknown";
  const contest = race(columns);
  const split = plotCard("Where the time went", view.plots.split);
  const key =
    "Brackets are 95% intervals. α is the chance that a judged guess is accepted. The acceptance rate also counts guesses discarded after a cut. c is the cost of one guess, in target steps.";
  const trees =
    columns.some(({ run }) => run?.tree) &&
    " In a tree, α is the chance that one of a position's guesses is accepted, and the rate counts every branch.";
  const element = h(
    ".ds-comparison",
    card(
      null,
      h(".ds-origin", provenance(origin, traces), view.target && h("span", `target ${view.target}`), actions),
      headline({ tone, headline: outcome.headline, detail: "" }),
      h("p.ds-reason", outcome.reason),
      warnings(outcome.warnings),
      table(view),
      h("p.ds-hint", key, trees),
    ),
    card(
      "The texts: point at a token to see what each draft guessed",
      traces.length > 0 && promptLine(columns.find(({ run }) => run).run),
      textColumns(columns, open),
      legend(["accepted", "correction", "bonus"]),
    ),
    traces.length > 0 && h(".ds-halves", contest.element, split.card),
  );
  function dispose() {
    contest.dispose();
    split.dispose();
  }
  return { element, dispose };
}
