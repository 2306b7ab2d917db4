// A pass over stand-in tokens, and how many of its rows can be used: with three stand-ins, then the reader's.
import { count, duration, fill, h } from "../viewer/dom.js";
import { chip, wholeCharacters } from "../viewer/tokens.js";
import { bar, cells, grid, inContext, origin, picker, shortName } from "./parts.js";

/** Row n reads guess n, which is judged by the prediction one row up. */
function checkTable({ context, rows, accepted }) {
  const own = accepted < rows.length - 1 ? "correction" : "bonus";
  // A fragment of a character has no text of its own to take off.
  const before = context.endsWith(rows[0].token) ? context.slice(0, -rows[0].token.length) : context;
  const line = (row, n) => {
    const usable = n <= accepted;
    const input = !n ? "plain" : usable ? "accepted" : n === accepted + 1 ? "rejected" : "discarded";
    const why = !n
      ? "yes: it read the real text"
      : usable
        ? "yes: its input is the prediction one row up"
        : n === accepted + 1
          ? ["no: one row up, the target wanted ", chip(rows[accepted].predicted)]
          : "no: it follows a wrong input";
    return h(
      `tr${usable ? "" : ".is-unusable"}${n === accepted + 1 ? ".is-cut" : ""}`,
      cells(
        inContext(n ? "" : before, chip(row.token, input)),
        h("span.ln-says", chip(row.predicted, n === accepted ? own : usable ? "plain" : "discarded")),
        h("span.ln-why", why),
      ),
    );
  };
  return grid(
    "One pass of the target",
    [inContext("Text so far", "Input"), "Target predicts", "Is the row usable?"],
    rows.map(line),
  );
}

function written({ context, rows, accepted }) {
  const own = accepted < rows.length - 1 ? "correction" : "bonus";
  const pieces = wholeCharacters(rows.slice(0, accepted + 1).map((row) => row.predicted));
  const token = (piece, n) =>
    h(`span.ds-token.is-${n < accepted ? "accepted" : own}`, piece.replaceAll("\n", "↵"));
  return h("p.ln-written", h("span.ds-hint", "Text after this pass"), context, pieces.map(token));
}

const FEEDS = { filler: "Filler", draft: "The draft's guesses", own: "Its own text" };

export function feeds({ data }) {
  const box = h(".ln-stack");
  const checks = Object.keys(FEEDS).map((name) => data.feeds[name]);
  const feed = picker("Feed the target", Object.values(FEEDS), (n) =>
    fill(box, checkTable(checks[n]), written(checks[n])),
  );
  const summary = Object.values(FEEDS).map((label, n) => {
    const { rows, accepted, seconds } = checks[n];
    const blocks = rows.map((_, i) => [1, i <= accepted ? "good" : "waste"]);
    return bar(label, blocks, rows.length, `${accepted + 1} usable, ${duration(seconds)}`);
  });
  feed.select(0);
  const element = [
    feed.element,
    box,
    h("h3.ds-title", "The same cost, for very different numbers of tokens"),
    h(".ln-bars", summary),
    origin(
      false,
      `${shortName(checks[0].model.name)} on ${data.environment.hardware}; these three were timed side by side, apart from the run`,
    ),
  ];
  return { element };
}

export function guess({ data, live }) {
  const box = h(".ln-stack");
  const recorded = picker(
    "Or try a recorded guess",
    data.guesses.map((check) => check.guess.trim()),
    (n) => show(data.guesses[n], false),
  );

  function show(check, isLive) {
    const { accepted, rows, seconds } = check;
    fill(
      box,
      h(
        "p.ln-written",
        h("span.ds-hint", "The text and the guess, joined"),
        check.context,
        h("mark", check.guess),
      ),
      h(
        "p.ln-verdict",
        h("b", `${accepted} of ${rows.length - 1} accepted: ${count(accepted, "pass")} saved.`),
        ` With its own ${accepted < rows.length - 1 ? "correction" : "bonus"}, the target got ${count(accepted + 1, "token")} from one pass of ${duration(seconds)}.`,
      ),
      checkTable(check),
      written(check),
      origin(isLive, shortName(check.model.name)),
    );
  }

  recorded.select(0);
  const fields = {
    text: ["The text so far", data.guesses[0].context],
    other: ["Your guess at what follows", ""],
  };
  const form = live.form("guess", "Check it", fields, (result) => {
    recorded.select(null);
    show(result, true);
  });
  return { element: [form, recorded.element, box] };
}
