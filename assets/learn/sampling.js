// One real position under sampling, and three rules that try to reproduce its p.
import { button, count, fill, fixed, h, percent, reducedMotion } from "../viewer/dom.js";
import { chip } from "../viewer/tokens.js";
import { keepChance, residual, sample, sum } from "./formulas.js";
import { cells, grid, origin, primary } from "./parts.js";

const MANY = 10000;
const FRAMES = 90;
const RULES = {
  exact: ["The rule", "keep with min(1, p/q), else the residual"],
  redraw: ["Naive: redraw from p", "keep with min(1, p/q), else draw from p"],
  threshold: ["Naive: need p ≥ q", "keep only if p ≥ q, else the residual"],
};

const meter = (kind, share, mark) =>
  h(
    `.ds-meter.is-${kind}`,
    h("i", { style: { "--share": share } }),
    mark === undefined ? h("span", percent(share)) : h("u", { style: { "--share": mark } }),
    mark !== undefined && h("span.ln-share", percent(share)),
  );

export function sampling({ data: { odds } }) {
  const { p, q, tokens } = odds;
  const name = (i) => (tokens[i] === null ? h("span.ds-hint", "others") : chip(tokens[i]));
  const rest = residual(p, q);
  const rows = tokens.map((_, i) =>
    h(
      "tr",
      cells(
        name(i),
        [meter("p", p[i]), meter("q", q[i])],
        percent(keepChance(p[i], q[i])),
        meter("residual", rest[i]),
      ),
    ),
  );
  const both = [h("span.ds-key.is-p", "target p"), " ", h("span.ds-key.is-q", "draft q")];
  const panels = h(".ln-rules");
  const story = h("p.ln-verdict", { role: "status" });
  let counts;
  let frame = null;

  function panel([rule, [title, how]]) {
    const total = sum(counts[rule]);
    const shares = counts[rule].map((times) => times / (total || 1));
    const miss = Math.max(...shares.map((share, i) => Math.abs(share - p[i])));
    return h(
      "section",
      { "data-rule": rule },
      h("h3", title),
      h("p.ds-hint", how),
      h(
        ".ds-bars",
        shares.map((share, i) => [h("span", name(i)), meter("drawn", share, p[i])]),
      ),
      h(
        "p.ln-miss",
        total ? ["Misses p by up to ", h("b", fixed(100 * miss, 1)), " points"] : "No samples yet",
      ),
    );
  }
  const show = () => fill(panels, Object.entries(RULES).map(panel));

  /** Returns the exact rule's last sample. */
  function draw(times) {
    let last;
    for (let n = 0; n < times; n++) {
      for (const rule of Object.keys(RULES)) {
        const drawn = sample(rule, p, q);
        counts[rule][drawn.token] += 1;
        if (rule === "exact") last = drawn;
      }
    }
    show();
    return last;
  }

  function one() {
    const { guess, kept, token } = draw(1);
    const chance = percent(keepChance(p[guess], q[guess]));
    fill(
      story,
      "The draft drew ",
      name(guess),
      `, which is kept ${chance} of the time. `,
      kept ? "Kept." : ["Rejected; the residual gave ", name(token)],
    );
  }

  // The count grows geometrically, because the first samples move the bars most.
  function many() {
    cancelAnimationFrame(frame);
    let [done, step] = [0, reducedMotion() ? FRAMES - 1 : 0];
    (function tick() {
      const due = Math.round(MANY ** (++step / FRAMES));
      draw(due - done);
      done = due;
      if (step < FRAMES) frame = requestAnimationFrame(tick);
      else
        fill(
          story,
          h("b", `${count(sum(counts.exact), "sample")}.`),
          " Only the first rule's bars end on the marks.",
        );
    })();
  }

  function clear() {
    cancelAnimationFrame(frame);
    counts = Object.fromEntries(Object.keys(RULES).map((rule) => [rule, p.map(() => 0)]));
    fill(story, "The bars will show what comes out. The upright marks are the target's p.");
    show();
  }

  clear();
  const element = [
    h(
      "p.ln-written",
      h("span.ds-hint", `The next token of the answer to “${odds.prompt}”`),
      odds.context,
      h("span.ln-cursor"),
    ),
    grid("The two distributions", ["Token", both, "Chance kept", "Residual"], rows),
    h(
      ".ln-choices",
      primary(`Draw ${count(MANY, "sample")}`, many),
      button("Draw one", one),
      button("Clear", clear),
    ),
    story,
    panels,
    origin(
      false,
      `p and q at temperature ${odds.temperature}, with rare tokens pooled. Your browser draws the samples.`,
    ),
  ];
  return { element };
}
