// The shape of a tree round. Its spots are 0 for the text's last token, n + 1 for node n, as the rows of the
// target's pass are, and then one for the target's own token.

export const isTree = (round) => Boolean(round.parents);

const shapes = new WeakMap();

/** The spots by number, and in reading order. A spot has its `parent`, `children`, `depth` and `state`. */
export function treeOf(round) {
  if (!shapes.has(round)) shapes.set(round, grown(round));
  return shapes.get(round);
}

function grown({ draft_ids: ids, parents, path, emitted_ids: emitted, states }) {
  const spots = [{ number: 0, children: [], depth: 0, state: "plain" }];
  function add(parent, id, state, own = false) {
    const spot = { number: spots.length, id, state, own, parent, children: [], depth: parent.depth + 1 };
    spot.rank = parent.children.push(spot) - 1;
    spots.push(spot);
  }
  const last = (path.at(-1) ?? -1) + 1;
  const ended = emitted.length === path.length;
  ids.forEach((id, n) => {
    const parent = spots[parents[n] + 1];
    const reached = parent.depth === 0 || (parent.state === "accepted" && !(ended && parent.number === last));
    add(parent, id, path.includes(n) ? "accepted" : reached ? "rejected" : "discarded");
  });
  if (!ended) add(spots[last], emitted.at(-1), states[path.length], true);

  // A first child goes on in its parent's lane, so the top lane is the chain of first choices.
  const lines = [];
  let lanes = 1;
  (function place(spot) {
    if (spot.rank) lanes += 1;
    Object.assign(spot, { lane: lanes - 1, line: lines.push(spot) - 1 });
    spot.children.forEach(place);
  })(spots[0]);
  return { spots, lines, lanes, depth: Math.max(...spots.map((spot) => spot.depth)) };
}

export const guessesAfter = (spot) => spot.children.filter((child) => !child.own);

/** A round's first kept node that was not the first among its siblings. */
export const laterGuessKept = (round) =>
  isTree(round) && treeOf(round).spots.find((spot) => spot.state === "accepted" && spot.rank);

/** The nodes from the root's child down to `spot`. */
export const pathTo = (spot) => (spot.parent ? [...pathTo(spot.parent), spot] : []);

/** Where a round's emitted token `i` is drawn: its position in a chain, or its spot in a tree. */
export const placeOfToken = (round, i) => (isTree(round) ? (round.path[i] ?? round.draft_ids.length) + 1 : i);

/** The place that lies `by` steps after `place` in reading order, or the first or last. */
export function placeAfter(round, place, by) {
  const within = (n, length) => Math.max(0, Math.min(length - 1, n));
  if (!isTree(round)) return within(place + by, round.states.length);
  const { spots, lines } = treeOf(round);
  return lines[within(spots[place].line + by, lines.length)].number;
}
