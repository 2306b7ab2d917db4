// Prices the replayed rounds with step times from other hardware.
import { linearCosts, speedup } from "../viewer/costs.js";
import { button, card, count, duration, fill, fixed, h } from "../viewer/dom.js";
import { download } from "../viewer/saving.js";
import { hint, table } from "./tables.js";

const rounded = (seconds) => Number((1000 * seconds).toPrecision(3));

export const savePrices = (prices) =>
  button("Save prices", () => download("prices.json", JSON.stringify(prices()), "application/json"));

/** What a report that follows another machine's prices has in place of the what-if. */
export function pricesCard({ report: { prices }, priceRows }, reprice) {
  const round = ([guesses, seconds]) => `${duration(seconds)} with ${count(guesses, "guess")}`;
  const rows = priceRows.map(([label, rounds]) => [label, rounds.map(round).join("; ")]);
  return card(
    "The prices that this report follows",
    hint(`From ${prices.source}. A step of the target alone takes ${duration(prices.step)}.`),
    table({ headings: ["draft", "a whole round"], rows }, "Prices by draft"),
    h(
      ".ds-player",
      reprice && button("Go back to this sweep's own timings", () => reprice(null)),
      savePrices(() => prices),
    ),
  );
}

/** Why a typed time cannot be used, in the words of `check_step_times`. */
function refusal(name, ms, least, most) {
  if (Number.isNaN(ms)) return `${name} needs a number of ms.`;
  if (ms > most)
    return `${name} is over an hour. The most that it can take is ${most.toLocaleString("en")} ms.`;
  const rule = least ? "must take more than 0 ms" : "cannot be negative";
  return ms < least && `${name} ${rule}. The least that it can take is ${least} ms.`;
}

/** `work`, the measured `costs` in seconds, and the `widenings` of a tree's draft passes are by row of the results. */
export function stepTimesCard({ report, labels, work, costs, widenings, checks, stepLimits }, reprice) {
  // An int8 copy belongs to the machine that was measured.
  const stored = report.drafts.map((one, i) => ({ ...one, label: labels[i] })).filter((one) => !one.copy_of);
  const [shortest, longest] = stepLimits;
  const field = (label, seconds, least = 0) => {
    const start = seconds === null ? { placeholder: "as measured" } : { value: rounded(seconds) };
    const input = h("input", {
      type: "number",
      min: least,
      max: longest,
      step: "any",
      ...start,
      oninput: draw,
    });
    // Until it is changed, a box stands for each row's own measured time, of which it shows a rounding.
    const typed = () => (input.value === input.defaultValue ? null : input.valueAsNumber / 1000);
    const refused = () => typed() !== null && refusal(label, input.valueAsNumber, least, longest);
    return { typed, refused, element: h("label", h("span", `${label}, ms`), input) };
  };
  const firstRow = (name) => report.results.findIndex((row) => row.draft === name);
  const target = field("Target step", costs[0].step, shortest);
  const position = field("Each further position", null);
  const drafts = stored.map(
    ({ name, model, label }) => model && field(`${label} step`, costs[firstRow(name)].draft_step),
  );
  const fields = [target, position, ...drafts.filter(Boolean)];
  const answer = h("div", { "aria-live": "polite" });

  function typedPrices() {
    const step = target.typed() ?? costs[0].step;
    const round = (share, size) => [
      size,
      position.typed() === null ? step * Math.max(1, share) : step + size * position.typed(),
    ];
    const rounds = Object.fromEntries(checks.map(round).slice(1));
    const priced = ({ name }, i) => ({
      draft: name,
      rounds,
      draft_step: drafts[i]?.typed() ?? costs[firstRow(name)].draft_step,
    });
    return {
      format: 1,
      kind: "prices",
      source: "typed step times",
      measured: false,
      step,
      drafts: stored.map(priced),
    };
  }

  function draw() {
    const problem = fields.map((box) => box.refused()).find(Boolean);
    if (problem) return fill(answer, h("p.ds-error", problem));
    const trees = stored.some(({ tree }) => tree);
    const rows = stored.map(({ name, label }, i) => {
      const gain = (row) => {
        const index = report.results.indexOf(row);
        const measured = costs[index];
        const step = target.typed() ?? measured.step;
        const typed = drafts[i]?.typed() ?? null;
        const draftStep = typed === null ? measured.draft_step : typed * widenings[index];
        const priced = linearCosts(step, draftStep, position.typed());
        if (position.typed() === null) priced.check = () => (measured.checks[0] * step) / measured.step;
        return speedup(priced, work[index]);
      };
      const own = report.results.filter((row) => row.draft === name);
      const bestOf = (lengths) =>
        own.filter((row) => lengths.test(row.draft_length)).sort((a, b) => gain(b) - gain(a))[0];
      const [best, ...rules] = [/^\d+$/, /^auto$/, ...(trees ? [/tree$/] : [])].map(bestOf);
      const shown = (row) => `${fixed(gain(row), 2)}×${gain(row) < 0.995 ? " (slower)" : ""}`;
      return [label, String(best.draft_length), shown(best), ...rules.map((row) => (row ? shown(row) : "–"))];
    });
    const headings = ["draft", "best length", "predicted", "with auto", ...(trees ? ["best tree"] : [])];
    fill(
      answer,
      table({ headings, rows }, "Predicted from your step times"),
      reprice &&
        fields.some((box) => box.typed() !== null) &&
        h(
          ".ds-player",
          button("Advise from these times", () => reprice(typedPrices())),
          savePrices(typedPrices),
        ),
    );
  }

  draw();
  return card(
    "What if the steps took other times?",
    h(
      "p.ds-hint",
      "Type your own server's times; they start as measured here. Left empty, further positions cost the share of a step that they did here. The paper takes them to cost 0.",
    ),
    h(
      ".ds-tune-times",
      fields.map((box) => box.element),
    ),
    answer,
  );
}
