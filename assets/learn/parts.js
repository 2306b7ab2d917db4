// The pieces that several of the lesson's figures are made of.
import { button, count, duration, fixed, h } from "../viewer/dom.js";
import { chip } from "../viewer/tokens.js";

/** The server's tree of tags and text. Code is a token. */
export const prose = (items) =>
  items.map((item) => {
    if (typeof item === "string") return item;
    const [tag, ...inside] = item;
    return tag === "code" ? chip(inside[0]) : h(tag === "strong" ? "b" : tag, prose(inside));
  });

export const shortName = (name) => name.split(/[\\/]/).at(-1);

export const primary = (label, onclick, options = {}) =>
  button(label, onclick, { class: "ds-button ln-primary", ...options });

/** Buttons of which one is pressed. `select(null)` lets go of all. */
export function picker(name, labels, pick) {
  const buttons = labels.map((label, n) => button(label, () => select(n)));
  function select(chosen) {
    buttons.forEach((one, n) => one.setAttribute("aria-pressed", n === chosen));
    if (chosen !== null) pick(chosen);
  }
  return {
    element: h(".ln-choices", { role: "group", "aria-label": name }, h("span.ln-ask", name), buttons),
    select,
  };
}

/** A speed-up. One below 1 is marked, and called a slowdown after `words`. */
export function times(speedup, words = "") {
  const shown = fixed(speedup, 2);
  return Number(shown) < 1
    ? [h("b.ln-slower", `${shown}×${words}`), ", a slowdown"]
    : h("b", `${shown}×${words}`);
}

export function slider(label, range, oninput, unit = "") {
  const input = h("input", { type: "range", ...range, oninput: () => (show(), oninput()) });
  const output = h("b");
  const show = () => (output.textContent = fixed(Number(input.value), range.step ? 2 : 0) + unit);
  show();
  return {
    element: h("label.ln-slider", h("span", label), input, output),
    value: () => Number(input.value),
    set: (value) => ((input.value = value), show()),
  };
}

/** `rows` are <tr> elements. A wide table scrolls, so it can take the focus. */
export const grid = (name, headings, rows) =>
  h(
    ".ds-scroll",
    { tabindex: 0, role: "group", "aria-label": name },
    h(
      "table.ln-table",
      h(
        "thead",
        h(
          "tr",
          headings.map((heading) => h("th", { scope: "col" }, heading)),
        ),
      ),
      h("tbody", rows),
    ),
  );

/** A token after the end of the text that came before it. */
export const inContext = (before, token) =>
  h(".ln-input", h("span", h("bdi", before.replaceAll("\n", "↵"))), h("span", token));

export const cells = (...contents) => contents.map((content) => h("td", content));

/** A bar of `blocks`, each [size, class], on a scale where `full` fills the width. */
export const bar = (label, blocks, full, value) =>
  h(
    ".ln-bar",
    h("span", label),
    h(
      ".ln-blocks",
      blocks.map(([size, kind]) => h(`i.is-${kind}`, { style: { width: `${(100 * size) / full}%` } })),
    ),
    h("b", value),
  );

/** One pass over `positions` against a pass for each. */
export function timeBars(positions, together, apart, full = Math.max(together, apart)) {
  const each = Array(positions).fill([apart / positions, "target"]);
  return h(
    ".ln-bars",
    bar(count(positions, "pass"), each, full, duration(apart)),
    bar("ONE pass", [[together, "target"]], full, duration(together)),
  );
}

/** Says where a figure's numbers came from. */
export const origin = (isLive, ...words) =>
  h(
    "p.ds-origin",
    h(`span.ds-badge.is-${isLive ? "live" : "recording"}`, isLive ? "Live run" : "Recording"),
    h("span", words),
  );

export const runOrigin = ({ draft, target, environment }, aside = "") =>
  origin(
    false,
    `${shortName(draft.name)}${aside} drafting for ${shortName(target.name)}, on ${environment.hardware}`,
  );
