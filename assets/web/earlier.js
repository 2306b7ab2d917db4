// This visit's results in one tab: the list, its copy in storage, and its buttons.
import { button, fill, h } from "../viewer/dom.js";
import { labelOf, textOf } from "./form.js";
import { resultStore } from "./storage.js";

const KEPT = 8;

export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most).trimEnd()}…` : text);

/** `describe(result)` gives the words that name one, and `open(result)` shows it. */
export function earlierResults(tab, describe, open) {
  const element = h("nav.ds-earlier", { "aria-label": "This visit" });
  const store = resultStore(tab);
  const stored = new Map();
  const waiting = new Set();
  let kept = [];

  /** Copying a long result into storage would hold up its first frame. A hidden page has no frames. */
  function putSoon(result) {
    waiting.add(result);
    if (document.hidden) setTimeout(putWaiting);
    else requestAnimationFrame(() => setTimeout(putWaiting));
  }

  function putWaiting() {
    for (const result of waiting) if (stored.get(result.id) === result) store.put(result);
    waiting.clear();
  }
  for (const leaving of ["pagehide", "visibilitychange"]) addEventListener(leaving, putWaiting);

  /** The first settings in which a result differs from another. */
  function apart({ form }) {
    const differs = (name) =>
      kept.some((other) => name in other.form && textOf(other.form[name]) !== textOf(form[name]));
    return Object.keys(form)
      .filter((name) => !name.startsWith("Prompt") && textOf(form[name]) && differs(name))
      .slice(0, 2)
      .map((name) => {
        const value = { true: "on", false: "off" }[form[name]] ?? textOf(form[name]).replace(/[^ ]*\//g, "");
        return `${labelOf(name)} ${clipped(value, 20)}`;
      });
  }

  function entry(result, shown) {
    const state = result.interrupted ? "interrupted" : result.origin === "file" && "saved";
    const words = [...describe(result), ...apart(result), state].filter(Boolean).join(" · ");
    const pressed = { "aria-pressed": String(result === shown) };
    return button([h("b", String(result.number)), ` ${words}`], () => open(result), pressed);
  }

  return {
    element,
    ids: () => kept.map((result) => result.id),

    /** A result takes the place of one with its id. Recordings have buttons of their own. */
    add(result) {
      if (!result.view || result.origin === "recording") return;
      const place = kept.findIndex(({ id }) => id === result.id);
      result.number = place < 0 ? (kept[0]?.number ?? 0) + 1 : kept[place].number;
      kept = place < 0 ? [result, ...kept].slice(0, KEPT) : kept.with(place, result);
    },

    draw(shown) {
      const entries = kept.map((result) => entry(result, shown));
      fill(element, kept.some((result) => result !== shown) && [h("span.ds-hint", "This visit"), entries]);
    },

    /** Store the list and the result on show. `grown` is one that has changed since it was stored. */
    save(shown, grown) {
      const wanted = new Map([shown, ...kept].filter(Boolean).map((result) => [result.id, result]));
      for (const id of stored.keys()) if (!wanted.has(id) && stored.delete(id)) store.remove(id);
      for (const [id, result] of wanted) {
        if (result === grown) store.put(result);
        else if (stored.get(id) !== result) putSoon(result);
        stored.set(id, result);
      }
    },

    /** Returns every result that could be read, by id. */
    async load(ids, shownId) {
      for (const id of new Set([...ids, shownId].filter(Boolean))) {
        const result = await store.get(id);
        if (result) stored.set(id, result);
      }
      kept = ids.map((id) => stored.get(id)).filter(Boolean);
      return new Map(stored);
    },
  };
}
