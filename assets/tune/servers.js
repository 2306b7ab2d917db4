// A sweep over servers: whether speculation pays there, and up to how many concurrent requests.
import { card, h } from "../viewer/dom.js";
import { plot } from "../viewer/plots.js";
import { headline, provenance, warnings } from "../viewer/verdict.js";
import { factsCard, hint, table } from "./tables.js";

export function serverReportViewer({ view, origin, running }, { actions }) {
  const { report, tables } = view;
  const { advice } = report;
  const slower = report.results.some((row) => row.interval?.[1] < 0.995);
  const measured = report.results.some((row) => row.speedup);
  const tone = advice.draft ? "faster" : slower ? "slower" : measured ? "even" : "unknown";
  const figure = view.plot && plot(view.plot, { label: "Measured speed-up against concurrent requests" });
  const tabled = (one, ...more) => one.rows.length > 0 && card(one.title, more, table(one, one.title));
  const element = h(
    ".ds-tune",
    card(
      null,
      h(".ds-origin", provenance(origin, []), h("span", `measured on servers of ${view.target}`), actions),
      headline({
        tone,
        headline: report.finished ? advice.headline : `So far: ${advice.headline}`,
        detail: "",
      }),
      h("p.ds-reason", advice.detail),
      !running && warnings(advice.notes),
      table(tables.servers, tables.servers.title),
      hint(
        "One request at a time, without reading the prompt. Brackets are 95% intervals over prompts.",
        view.prices && " Save the prices and open them on a report, to see which length would do better.",
      ),
    ),
    h(".ds-tune-pair", tabled(tables.batches, figure?.element), tabled(tables.categories)),
    factsCard(view.facts),
  );
  return { element, dispose: () => figure?.dispose() };
}
