// Ordinary decoding, a pass at a time, with the cache growing.
import { count, duration, fill, h } from "../viewer/dom.js";
import { chip, labelOf } from "../viewer/tokens.js";
import { cells, grid, origin, primary, shortName } from "./parts.js";

const PASSES = 8;
const AT_FIRST = 3;

export function decoding({ data }) {
  const { trace } = data.sky;
  const { output_ids: written, step_seconds: times } = trace.baseline;
  const read = [trace.start_ids.at(-1), ...written];
  const box = h("div");
  const tally = h("p.ln-verdict", { role: "status" });
  const next = primary("", () => show(done < PASSES ? done + 1 : 1));
  let done = 0;

  const cached = (isNew, words) =>
    h(`span.ln-cache${isNew ? ".is-new" : ""}`, h("i", "K"), h("i", "V"), h("span", words));

  function row(n) {
    if (n === done) {
      const waiting = [chip(labelOf(trace, read[n]), "discarded"), h("span.ds-hint", " next")];
      return h("tr.is-future", cells(String(n + 1), waiting, "", "", ""));
    }
    if (n > done) return h("tr.is-future", cells(String(n + 1), "", "", "", ""));
    const isNew = n === done - 1;
    return h(
      `tr${isNew ? ".is-current" : ""}`,
      cells(
        String(n + 1),
        chip(labelOf(trace, read[n])),
        cached(isNew, isNew ? "new" : "kept"),
        h(`span.ln-says${isNew ? ".is-target" : ""}`, chip(labelOf(trace, written[n]))),
        h("span.ds-place", duration(times[n])),
      ),
    );
  }

  function show(passes) {
    done = passes;
    const prompt = h(
      "tr",
      cells("", h("span.ds-hint", "the prompt"), cached(false, `${trace.start_ids.length - 1} kept`), "", ""),
    );
    const rows = Array.from({ length: PASSES }, (_, n) => row(n));
    fill(box, grid("Passes so far", ["Pass", "Reads", "KV cache", "Predicts", "Took"], [prompt, rows]));
    const seconds = times.slice(0, done).reduce((sum, lap) => sum + lap, 0);
    fill(tally, h("b", `${count(done, "pass")}, ${count(done, "token")}`), `, ${duration(seconds)}.`);
    fill(next, done < PASSES ? "Run one pass" : "Start again");
  }

  show(AT_FIRST);
  const element = [
    h(".ln-choices", next, h("span.ds-hint", `Prompt: ${trace.prompt}`)),
    box,
    tally,
    h(
      "p.ds-hint",
      "In a token, · is a space and ↵ a line end. Pass 1 reads the ↵ that ends the chat prompt.",
    ),
    origin(false, `${shortName(trace.target.name)} on ${trace.environment.hardware}`),
  ];
  return { element };
}
