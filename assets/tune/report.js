// A report: the advice first, then the evidence for it.
import { card, h } from "../viewer/dom.js";
import { plot } from "../viewer/plots.js";
import { headline, provenance, warnings } from "../viewer/verdict.js";
import { enginesCard } from "./engines.js";
import { pricesCard, stepTimesCard } from "./step-times.js";
import { missesCard } from "./misses.js";
import { promptsCard } from "./prompts.js";
import { factsCard, hint, table } from "./tables.js";

export function reportViewer({ view, origin, running }, { actions, resume, reprice, drill }) {
  const { report, tables, plots } = view;
  const { advice } = report;
  const drawn = [];

  function plotted(title, figure, ...below) {
    drawn.push(plot(figure, { label: title }));
    return card(title, drawn.at(-1).element, below);
  }

  const lead = report.resume_key ? `So far: ${advice.headline}` : advice.headline;
  const answer = card(
    null,
    h(
      ".ds-origin",
      provenance(origin, report.prices ? [] : [report]),
      report.prices && h("span", `prices: ${report.prices.source}`),
      h("span", `target ${view.target}`),
      actions,
    ),
    headline({
      tone:
        report.timing === "disturbed"
          ? running
            ? "unknown"
            : "disturbed"
          : advice.draft
            ? "faster"
            : "even",
      headline: lead,
      detail: "",
    }),
    h("p.ds-reason", advice.detail),
    !running && warnings(advice.notes),
    resume && h(".ds-player", resume, hint("It goes on from the models, prompts and settings above.")),
    tables && [
      table(tables.finalists, "Each draft's best length, and auto"),
      hint(`Speed-ups leave out reading the prompt. Brackets are 95% intervals over prompts. ${view.heads}`),
    ],
  );

  const settings = Object.keys(view.drills ?? {}).map(Number);
  const evidence = () => [
    h(
      ".ds-halves",
      plotted(
        "Tokens per pass: this carries over to other hardware",
        plots.tokens,
        hint("It depends on the models and the prompts alone, and is the most that a speed-up can be."),
      ),
      plotted(
        `Predicted speed-up ${report.prices ? "with these prices" : "on this hardware"}`,
        plots.speedup,
        !report.prices &&
          hint("The paper's formula takes checking to be free and guesses to be independent."),
      ),
    ),
    enginesCard(report),
    missesCard(view, drill),
    promptsCard(view, settings.length ? settings : [...report.results.keys()], drill),
    tables.categories.rows.length > 0 &&
      card(
        "By category",
        tables.categoryAdvice.rows.length > 0 && table(tables.categoryAdvice, "Advice by category"),
        h(
          "details",
          { open: !tables.categoryAdvice.rows.length },
          h("summary", "With one length for all the prompts: tokens a pass · predicted speed-up"),
          table(tables.categories, "Figures by category"),
        ),
      ),
    tables.variants.rows.length > 0 && card("Varied settings", table(tables.variants, "Figures by setting")),
    plots.batches &&
      plotted(
        report.loads.length ? "Measured with concurrent requests" : "Predicted with concurrent requests",
        plots.batches,
        table(tables.batches, "Figures by load"),
        hint(
          report.loads.length
            ? "The requests really ran together, each draft at its best length for that load. Tokens a second are those of all the requests, with the prompts' reading included. Each row is one run, so a difference of a tenth may be noise."
            : "No requests ran together for this report: one wide pass stood in for each batch. Sweep again to measure them.",
        ),
      ),
    report.prices ? pricesCard(view, reprice) : stepTimesCard(view, reprice),
    factsCard(
      view.facts,
      h(
        "details",
        h("summary", "Every length: rounds · tokens a pass · predicted speed-up"),
        table(tables.lengths, "Figures by length"),
      ),
    ),
  ];
  const element = h(".ds-tune", answer, plots && evidence());
  return { element, dispose: () => drawn.forEach((one) => one.dispose()) };
}
