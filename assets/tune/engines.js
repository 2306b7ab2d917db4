// Settings for other engines, one engine at a time.
import { button, card, fill, h } from "../viewer/dom.js";

export function enginesCard({ engines, prices }) {
  const body = h(".ds-tune-engine");
  const actions = h(".ds-actions");
  const choices = engines.map((engine, index) => button(engine.engine, () => choose(index)));

  function choose(index) {
    const { engine, version, least, code, notes } = engines[index];
    choices.forEach((choice, i) => choice.setAttribute("aria-pressed", String(i === index)));
    const block = code && h("pre.ds-mono", code);
    const copy = button("Copy", async () => {
      try {
        await navigator.clipboard.writeText(code);
        copy.textContent = "Copied";
      } catch {
        getSelection().selectAllChildren(block);
        copy.textContent = "Selected: copy it";
      }
    });
    fill(actions, code && copy);
    fill(
      body,
      h("p", code ? notes[0] : `${engine} cannot run any of these drafts.`),
      block,
      notes.slice(code ? 1 : 0).map((note) => h("p.ds-hint", note)),
      h(
        "p.ds-hint",
        least && `It needs ${engine} ${least} or later. `,
        `Checked against the source of ${engine} ${version}. Its speed was not measured.`,
      ),
    );
  }

  // Prices that were measured on an engine are for that one.
  choose(
    Math.max(
      0,
      engines.findIndex(({ engine }) => prices?.source.startsWith(engine)),
    ),
  );
  return card("Settings to paste", h(".ds-origin", choices, actions), body);
}
