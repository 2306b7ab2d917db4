// Prices the replayed rounds with step times from other hardware.
import { linearCosts, speedup } from "../viewer/costs.js";
import { card, fill, fixed, h } from "../viewer/dom.js";
import { table } from "./tables.js";

export function stepTimesCard({ report, labels, measured, work }) {
  const field = (label, ms) => {
    const value = Number(ms.toPrecision(3));
    const input = h("input", { type: "number", min: 0, step: "any", value, oninput: draw });
    return { input, element: h("label", h("span", `${label}, ms`), input) };
  };
  const target = field("Target step", measured.target);
  const position = field("Each further position", measured.position);
  const drafts = report.drafts.map(({ model }, i) => model && field(`${labels[i]} step`, measured.drafts[i]));
  const fields = [target, position, ...drafts.filter(Boolean)];
  const answer = h("div", { "aria-live": "polite" });

  function draw() {
    const ms = (box) => (box ? box.input.valueAsNumber : 0);
    if (!(ms(target) > 0 && fields.every((box) => ms(box) >= 0 && ms(box) < 1e9))) {
      fill(answer, h("p.ds-error", "The target's step must take more than 0 ms, and the others 0 or more."));
      return;
    }
    const rows = report.drafts.map(({ name }, i) => {
      const costs = linearCosts(ms(target), ms(drafts[i]), ms(position));
      const gain = (row) => speedup(costs, work[report.results.indexOf(row)]);
      const own = report.results.filter((row) => row.draft === name);
      const best = own.slice(0, -1).reduce((a, b) => (gain(b) > gain(a) ? b : a));
      const shown = (row) => `${fixed(gain(row), 2)}×${gain(row) < 0.995 ? " (slower)" : ""}`;
      return [labels[i], String(best.draft_length), shown(best), shown(own.at(-1))];
    });
    const headings = ["draft", "best length", "predicted", "with auto"];
    fill(answer, table({ headings, rows }, "Predicted from your step times"));
  }

  draw();
  return card(
    "What if the steps took other times?",
    h(
      "p.ds-hint",
      "Type your own server's times; they start as measured here. The paper takes a further position to cost 0.",
    ),
    h(
      ".ds-tune-times",
      fields.map((box) => box.element),
    ),
    answer,
  );
}
