// The attention mask of a tree's pass, a row for each token that the target read.
import { h } from "../viewer/dom.js";
import { labelOf, visible } from "../viewer/tokens.js";
import { pathTo, treeOf } from "../viewer/tree.js";

const MOST_HEADINGS = 24; // more columns are too narrow for a word

/** `picked` is a spot, whose row is marked. The target's own token came from its parent's row. */
export function treeMask(trace, round, lastId, picked) {
  const { spots } = treeOf(round);
  const read = spots.filter((spot) => !spot.own);
  const here = picked.own ? picked.parent : picked;
  const name = (spot) => visible(labelOf(trace, spot.parent ? spot.id : lastId));
  const row = (spot) => {
    const seen = [spots[0], ...pathTo(spot)];
    return h(
      `.ds-mask-row${spot === here ? ".is-here" : ""}`,
      { role: "img", "aria-label": `${name(spot)} sees the earlier text and ${seen.map(name).join(" ")}` },
      h("bdi", spot.state === "accepted" && "✓", name(spot)),
      read.map((other) => h(seen.includes(other) ? "i.is-seen" : "i")),
    );
  };
  const headings = read.map((spot) => h("bdi", name(spot)));
  return [
    h(
      ".ds-mask",
      { style: { "--size": read.length } },
      read.length <= MOST_HEADINGS &&
        h(".ds-mask-row.is-headings", { "aria-hidden": "true" }, h("span"), headings),
      read.map(row),
    ),
    h(
      "p.ds-hint",
      "A row is one token of the pass. It sees the earlier text and the filled squares: itself and its ancestors, " +
        "never another branch. So it predicts as if its own path had been sent alone.",
    ),
  ];
}
