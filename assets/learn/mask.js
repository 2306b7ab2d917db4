// The table again, with the mask between its input and its output.
import { count, fill, h } from "../viewer/dom.js";
import { chip, visible } from "../viewer/tokens.js";
import { cells, grid, origin, picker, shortName, timeBars } from "./parts.js";

const size = (value) => value.toLocaleString("en", { maximumSignificantDigits: value < 0.01 ? 1 : 2 });

/** The first row whose input differs, or -1. */
const changedAt = ({ before, after }) =>
  after.target.rows.findIndex((row, n) => row.token !== before.target.rows[n]?.token);

/** Whether a row's token is not the one that its counterpart had. */
const isNew = ({ before, after, counterparts }, n) =>
  after.target.rows[n].token !== before.target.rows[counterparts[n]]?.token;

function maskTable(edit) {
  const [rows, changed] = [edit.after.target.rows, changedAt(edit)];
  const square = (i, j) => h(`i${j > i ? "" : isNew(edit, j) ? ".is-changed" : ".is-seen"}`);
  const line = (row, i) => {
    const [old, moved] = [edit.before.target.rows[edit.counterparts[i]], edit.moved[i]];
    const above = changed < 0 || i < changed;
    const sight = { role: "img", "aria-label": `sees the first ${count(i + 1, "token")}` };
    return h(
      `tr${above ? "" : ".is-moved"}`,
      cells(
        h(`span${isNew(edit, i) ? ".ln-changed" : ""}`, chip(row.token)),
        h(
          ".ln-mask",
          sight,
          rows.map((_, j) => square(i, j)),
        ),
        [
          chip(row.predicted),
          old && old.predicted !== row.predicted && h("small.ln-was", `was ${visible(old.predicted)}`),
        ],
        h("span.ln-moved", moved === null ? "new row" : size(moved)),
      ),
    );
  };
  const columns = h(
    ".ln-mask.is-labels",
    rows.map(({ token }) => h("bdi", visible(token))),
  );
  return grid(
    "The mask and the table",
    ["Input", ["Can see", columns], "Predicts", "Logits moved by"],
    rows.map(line),
  );
}

function outcome(edit) {
  const [changed, { rows }] = [changedAt(edit), edit.after.target];
  const dropped = edit.before.target.rows.length - rows.length;
  // Passes of different lengths round differently.
  const stayed = edit.moved.slice(0, changed < 0 ? rows.length : changed).some(Boolean)
    ? "stayed put, but for rounding."
    : "stayed put.";
  if (changed < 0 && !dropped) return [h("b", "No input changed"), `, so every row ${stayed}`];
  if (changed < 0)
    return [
      h("b", `The last ${dropped > 1 ? `${dropped} tokens were` : "token was"} taken out`),
      `, and every other row ${stayed} None of them could see that far.`,
    ];
  if (!changed) return [h("b", "The first token changed"), ", and every row can see it. Try a later word."];
  return [
    h("b", `The ${changed > 1 ? `${changed} rows` : "row"} above the change ${stayed}`),
    rows.some((_, n) => isNew(edit, n))
      ? " The rest can see what is new (◆)."
      : " The rest no longer see what was taken out.",
  ];
}

export function mask({ data, live }) {
  const box = h(".ln-stack");
  const swap = (edit) =>
    [edit.before, edit.after].map(({ target }) => target.rows[changedAt(edit)].token.trim()).join(" → ");
  const recorded = picker("Change a word", data.edits.map(swap), (n) => show(data.edits[n], false));

  function show(edit, isLive) {
    const { target, environment } = edit.after;
    const rows = target.rows.length;
    fill(
      box,
      maskTable(edit),
      h("p.ln-verdict", outcome(edit)),
      h("h3.ds-title", `The same ${count(rows, "row")}, fed one by one and all at once`),
      timeBars(rows, target.seconds, target.stepwise_seconds),
      h(
        "p.ds-hint",
        target.stepwise_agrees
          ? "Every prediction is the same. "
          : "Rounding tipped a near tie between two tokens. ",
        `The largest difference in any logit is ${size(target.stepwise_difference)}`,
        target.stepwise_difference
          ? `: rounding, on logits as large as ${Math.round(target.largest_logit)}.`
          : ".",
      ),
      origin(isLive, `${shortName(target.model.name)} on ${environment.hardware}`),
    );
  }

  recorded.select(Math.floor(data.edits.length / 2));
  const fields = {
    text: ["Or type a sentence", "She poured the tea into a cup"],
    other: ["and change a word", "She poured the concrete into a cup"],
  };
  const form = live.form("edit", "Run both", fields, (result) => {
    recorded.select(null);
    show(result, true);
  });
  return { element: [recorded.element, box, form] };
}
