// The browser's copy of a tab's Gradio form. app/web/form.py wires it, and none of it needs the server.
import { isLost } from "./connection.js";

const TRIES = 20;

/** A name is a label, then "#" and a number, since labels repeat. */
export const labelOf = (name) => name.replace(/#\d+$/, "");

/** A value as text, so that 4 equals "4" and an empty box equals no file. */
export const textOf = (value) =>
  [value ?? []]
    .flat()
    .map((one) => one.orig_name ?? one)
    .join(", ");

/** The form is stored, so a key that was typed into a server's URL is left out of it. */
const withoutKey = (name, value) =>
  /server URL$/i.test(labelOf(name)) && value
    ? value.replace(/^(\s*\w+:\/\/)?.*@/s, "$1").replace(/[?#].*/s, "")
    : value;

export function formMirror(trigger, onChange) {
  let values = {};
  let wanted = null;
  let answered = () => {};
  let turn = Promise.resolve();

  const differences = (form) =>
    Object.keys(form).filter((name) => name in values && textOf(form[name]) !== textOf(values[name]));

  function changed(list) {
    const plain = JSON.parse(JSON.stringify(list)); // Gradio's own objects cannot be stored
    values = Object.fromEntries(
      Object.keys(values).map((name, place) => [name, withoutKey(name, plain[place])]),
    );
    if (!wanted) onChange();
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
      if (heard && !differences(form).length) break;
    }
    wanted = null;
    onChange();
  }

  return {
    differences,
    changed,
    begin: (first) => (values = first),
    values: () => values,
    fill: (form) => (turn = turn.then(() => put(form))),
    wanted: () =>
      Object.keys(values).map((name) => (wanted && name in wanted ? wanted[name] : { __type__: "update" })),
    filled(list) {
      changed(list);
      answered(true);
    },
  };
}

/** Edits made with no connection could not be kept. Text stays selectable. */
export function freeze(form) {
  for (const control of form.querySelectorAll("input, textarea, button:not(.label-wrap)"))
    control[control.matches("textarea") ? "readOnly" : "disabled"] = true;
}
