// One pass as a table of input against output: on its own, and as training would use it.
import { count, duration, fill, fixed, h, percent } from "../viewer/dom.js";
import { chip, wholeCharacters } from "../viewer/tokens.js";
import { keptResult } from "./live.js";
import { cells, grid, inContext, origin, picker, shortName } from "./parts.js";

const prediction = (row) =>
  h(
    "span.ln-says",
    chip(row.predicted, row.agrees ? "accepted" : "plain"),
    h("span.ds-place", percent(row.p)),
  );

const textOf = (rows) => wholeCharacters(rows.map((row) => row.token)).join("");

const heading = (role, { model }) => [
  h(`span.ln-role.is-${role.toLowerCase()}`, `${role} predicts`),
  h("small", shortName(model.name)),
];

/** The last row, and the miss nearest to the middle, in the words of the sentence on show. */
function reading(rows) {
  const fromMiddle = (n) => Math.abs(n - Math.floor(rows.length / 2));
  const misses = [...rows.keys()].filter((n) => rows[n].agrees === false);
  const [n] = misses.sort((a, b) => fromMiddle(a) - fromMiddle(b));
  return h(
    "p.ln-reading",
    ["The target's last row says that it would write ", chip(rows.at(-1).predicted), " next."],
    n !== undefined && [
      [" After only “", h("bdi", textOf(rows.slice(0, n + 1))), "” it would have written "],
      [chip(rows[n].predicted), ", though ", chip(rows[n + 1].token), " came next."],
    ],
  );
}

export function table({ data, live, shared }) {
  const box = h(".ln-stack");
  const recorded = picker(
    "Pick a sentence",
    data.tables.map(({ text }) => text),
    (n) => show(data.tables[n], false),
  );

  function show(shown, isLive) {
    const { target, draft } = shown;
    shared.table = [shown, isLive];
    const rows = target.rows.map((row, n) =>
      h(
        `tr${n === target.rows.length - 1 ? ".is-current" : ""}`,
        cells(
          inContext(textOf(target.rows.slice(0, n)), chip(row.token)),
          prediction(row),
          ...(draft ? [prediction(draft.rows[n])] : []),
        ),
      ),
    );
    const headings = [
      inContext("Earlier text", "Input"),
      heading("Target", target),
      ...(draft ? [heading("Draft", draft)] : []),
    ];
    fill(
      box,
      grid("Input against output", headings, rows),
      h(
        "p.ln-verdict",
        h("b", `${count(rows.length, "prediction")} from ONE pass`),
        ` of the target, in ${duration(target.seconds)}.`,
        draft && ` The draft read the same text in ${duration(draft.seconds)}.`,
      ),
      reading(target.rows),
      h(
        "p.ds-hint",
        "Each prediction is a first choice, with its probability.",
        target.rows.some((row) => row.agrees) && " ✓ marks one that matches the next input.",
      ),
      origin(isLive, `on ${shown.environment.hardware}`),
    );
  }

  recorded.select(0);
  const form = live.form("table", "Run one pass", { text: ["Or type your own", ""] }, (result) => {
    recorded.select(null);
    show(result, true);
  });
  return { element: [recorded.element, box, form] };
}

const STAGES = ["One pass, with the causal mask", "A loss for each row", "A backward pass", "New weights"];

/** Uses whichever sentence the reader last looked at. */
export function training({ data, shared }) {
  const box = h(".ln-stack");
  const worked = h("p.ln-worked");
  const typed = keptResult("table"); // from before a reload
  let learns = false;
  const mode = picker("Use the table for", ["Inference", "Training"], (n) => {
    learns = n === 1;
    show();
  });

  function show() {
    const [{ text, target }, isLive] = shared.table ?? (typed ? [typed, true] : [data.tables[0], false]);
    const losses = target.rows.slice(0, -1).map((row) => row.loss);
    const scored = (row, n) =>
      learns && row.loss !== null
        ? [
            chip(target.rows[n + 1].token),
            h(
              "span.ln-loss",
              h("i", { style: { "--share": row.loss / Math.max(...losses) } }),
              fixed(row.loss, 2),
            ),
          ]
        : [h("span.ds-hint", "–"), h("span.ds-hint", "–")];
    const rows = target.rows.map((row, n) =>
      h("tr", cells(chip(row.token), h("span.ln-says", chip(row.predicted)), ...scored(row, n))),
    );
    const stage = (words, n) =>
      h(`li${learns || !n ? ".is-on" : ""}`, learns || !n ? `✓ ${words}` : ["✕ ", h("s", words)]);
    const mean = losses.reduce((sum, loss) => sum + loss, 0) / losses.length;
    const terms = losses.map((loss) => fixed(loss, 2)).join(" + ");
    fill(
      worked,
      ["For “", h("bdi", text), "”, "],
      losses.length
        ? `the loss is (${terms}) ÷ ${losses.length} ≈ ${fixed(mean, 2)}.`
        : "no row has a next token to score.",
    );
    fill(
      box,
      h("ol.ln-stages", STAGES.map(stage)),
      grid("The same pass", ["Input", "Predicts", "True next token", "Loss"], rows),
      h(
        "p.ln-verdict",
        h("b", learns ? "The same predictions, now scored. " : "Predictions, and nothing else. "),
        learns
          ? losses.length > 0 &&
              `Training would change the weights to lower the mean loss of ${fixed(mean, 2)}.`
          : "This is all that checking a draft uses.",
      ),
      origin(isLive, shortName(target.model.name)),
    );
  }

  mode.select(0);
  return { element: [mode.element, box], enter: show, worked };
}
