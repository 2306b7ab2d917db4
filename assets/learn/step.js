// One step: its words, its figure, its question and its math.
import { button, fill, h } from "../viewer/dom.js";
import { arithmetic } from "./arithmetic.js";
import { cost } from "./cost.js";
import { decoding } from "./decoding.js";
import { deployed } from "./deployed.js";
import { feeds, guess } from "./checks.js";
import { losing } from "./losing.js";
import { mask } from "./mask.js";
import { prose } from "./parts.js";
import { race } from "./race.js";
import { round } from "./round.js";
import { sampling } from "./sampling.js";
import { table, training } from "./table.js";
import { tree } from "./tree.js";

// By the name of the step's file. Each returns { element, enter?, leave?, worked? }; the last ends the step's math.
const FIGURES = {
  race,
  decoding,
  table,
  mask,
  feeds,
  round,
  guess,
  cost,
  training,
  arithmetic,
  losing,
  sampling,
  deployed,
  tree,
};

/** `place` says where in the lesson the step stands. */
export function drawStep(step, place, footer, context) {
  const figure = FIGURES[step.figure]({ ...context, parts: step.parts });
  const element = h(
    `article.ds-card.ln-step.is-${step.figure}`,
    h(".ln-lead", h("p.ds-hint", place), h("h2", { tabindex: -1 }, step.title), prose(step.parts.lead)),
    h(".ln-figure", figure.element),
    h(".ln-then", prose(step.parts.then)),
    h(".ln-more", step.math && math(step.figure, figure.worked), step.choices.length > 0 && question(step)),
    footer,
  );
  return { ...figure, element };
}

function question({ parts, choices }) {
  const answer = h("div", { role: "status" });
  const buttons = choices.map(([words, right], picked) =>
    button(words, () => {
      buttons.forEach((choice, n) => {
        const state = choices[n][1] ? "is-right" : n === picked ? "is-wrong" : "";
        choice.className = `ds-button ${state}`;
        choice.setAttribute("aria-pressed", n === picked);
      });
      const [[, ...first], ...rest] = parts.answer;
      fill(answer, prose([["p", ["strong", right ? "Right. " : "Not quite. "], ...first], ...rest]));
    }),
  );
  return h(
    "section.ln-question",
    h("h3.ds-title", "Predict"),
    prose(parts.question),
    h(".ln-choices", buttons),
    answer,
  );
}

/** Gradio typesets the math elsewhere on the page, whenever it gets to it. This keeps a copy in step. */
function math(name, worked) {
  const body = h(".ln-typeset");
  const observer = new MutationObserver(copy);
  function copy() {
    const source = document.querySelector(`#learn-math-${name} [data-testid="markdown"]`);
    fill(
      body,
      [...(source?.childNodes ?? [])].map((node) => node.cloneNode(true)),
      worked,
    );
    for (const formula of body.querySelectorAll(".katex-display"))
      if (formula.scrollWidth > formula.clientWidth) formula.tabIndex = 0;
  }
  function ontoggle({ target }) {
    observer.disconnect();
    if (!target.open) return;
    copy();
    observer.observe(document.querySelector("#learn-math"), { childList: true, subtree: true });
  }
  return h("details.ln-math", { ontoggle }, h("summary", "Show the math"), body);
}
