// The browser's copy of a tab's Gradio form. app/web/form.py wires it, and none of it needs the server.
import { formWords, textOf } from "./boxes.js";
import { isLost } from "./connection.js";

const TRIES = 20;

/** The form is stored, so a key that was typed into a server's URL is left out of it. */
const withoutKey = (name, value) =>
  /server URL#\d+$/i.test(name) && value
    ? value.replace(/^(\s*\w+:\/\/)?.*@/s, "$1").replace(/[?#].*/s, "")
    : value;

export function formMirror(trigger, onChange) {
  let values = {};
  let words = null;
  let wanted = null;
  let answered = () => {};
  let turn = Promise.resolve();

  const holds = (form) =>
    Object.keys(values).every((name) => !(name in form) || textOf(form[name]) === textOf(values[name]));

  /** Returns the updates of the folds' headings. */
  function changed(list) {
    const plain = JSON.parse(JSON.stringify(list)); // Gradio's own objects cannot be stored
    values = Object.fromEntries(
      Object.keys(values).map((name, place) => [name, withoutKey(name, plain[place])]),
    );
    if (!wanted) onChange();
    return words?.headings(values).map((label) => ({ __type__: "update", label }));
  }

  /** Gradio drops updates while it is mounting a tab, so this checks that they held. */
  async function put(form) {
    wanted = form;
    for (let tries = 0; tries < TRIES && !isLost(); tries++) {
      const heard = await new Promise((resolve) => {
        answered = resolve;
        setTimeout(resolve, 250);
        trigger("fill");
      });
      if (heard && holds(form)) break;
    }
    wanted = null;
    onChange();
  }

  return {
    differences: (form) => words.differences(form, values),
    apart: (result, others) => words.apart(result, others),
    changed,
    begin(layout, first) {
      words = formWords(layout);
      values = first;
    },
    values: () => values,
    fill: (form) => (turn = turn.then(() => put(form))),
    wanted: () =>
      Object.keys(values).map((name) => (wanted && name in wanted ? wanted[name] : { __type__: "update" })),
    filled(list) {
      answered(true);
      return changed(list);
    },
  };
}

/** Edits made with no connection could not be kept. Text stays selectable. */
export function freeze(form) {
  for (const control of form.querySelectorAll("input, textarea, button:not(.label-wrap)"))
    control[control.matches("textarea") ? "readOnly" : "disabled"] = true;
}
