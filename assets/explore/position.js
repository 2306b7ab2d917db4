// What the inspector shows of any row of the target's pass, in a chain or in a tree.
import { h, percent } from "../viewer/dom.js";
import { labelOf, visible, wholeCharacters } from "../viewer/tokens.js";

const BARS = 5;
const CONTEXT_TOKENS = 5;

export const number = (value) =>
  value === null || value === undefined ? "–" : String(Number(value.toPrecision(3)));

/** The text that each id adds, without the tail of a character that began before them. */
export function piecesOf(trace, ids) {
  const pieces = wholeCharacters(ids.map((id) => labelOf(trace, id)));
  const first = pieces.findIndex(Boolean);
  return pieces.map((piece, n) => (n === first ? piece.replace(/^(<0x[89AB].>)+/, "") : piece));
}

/** The start of a sentence about what follows these ids. */
export function after(trace, ids) {
  const context = piecesOf(trace, ids.slice(-CONTEXT_TOKENS)).join("").replaceAll("\n", "↵").trim();
  return ids.length ? ["After “…", h("bdi", context), "” "] : ["As the first token, "];
}

export const candidateIn = ({ candidates }, id) =>
  candidates.find((found) => found.id === id) ?? { p: 0, q: null };

/** The tokens in `wanted` are always among the bars. */
export function bars(trace, position, wanted) {
  const weight = ({ id, p, q }) => (wanted.includes(id) ? 1 : 0) + Math.max(p, q ?? 0);
  const shown = position.candidates
    .toSorted((a, b) => weight(b) - weight(a))
    .slice(0, Math.max(BARS, new Set(wanted).size))
    .sort((a, b) => b.p - a.p);
  const series = [
    ["p", "target p"],
    ["q", "draft q"],
    ["residual", "residual"],
  ].filter(([key]) => shown.some((c) => c[key] !== null));
  const bar = (value, key) =>
    h(`.ds-meter.is-${key}`, h("i", { style: { "--share": value } }), percent(value));
  return [
    h(
      ".ds-keys",
      series.map(([key, name]) => h(`span.ds-key.is-${key}`, name)),
    ),
    h(
      ".ds-bars",
      shown.map((c) => [
        h("bdi", visible(labelOf(trace, c.id))),
        h(
          "div",
          series.map(([key]) => bar(c[key] ?? 0, key)),
        ),
      ]),
    ),
  ];
}

/** `steps` are the lines of working that stand above the table. */
export function numberTable(trace, position, steps) {
  const sure = position.confidence !== null && `draft's confidence = ${number(position.confidence)}`;
  const lines = [...steps, sure].filter(Boolean);
  const keys = ["p", "q", "residual"].filter((key) => position.candidates.some((c) => c[key] !== null));
  const row = (c) =>
    h(
      "tr",
      h("td", h("bdi", visible(labelOf(trace, c.id)))),
      h("td", c.id),
      keys.map((key) => h("td", number(c[key]))),
    );
  const head = h(
    "tr",
    ["token", "id", ...keys].map((name) => h("th", { scope: "col" }, name)),
  );
  return [
    lines.map((line) => h("p.ds-mono", line)),
    h("table.ds-table.ds-mono", h("thead", head), h("tbody", position.candidates.map(row))),
  ];
}
