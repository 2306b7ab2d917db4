// A form in words: which of its boxes count, and what they are called. app/web/form.py gives the layout.

const LONGEST_VALUE = 28;

export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most).trimEnd()}…` : text);

/** A value as text, so that 4 equals "4" and an empty box equals no file. */
export const textOf = (value) =>
  [value ?? []]
    .flat()
    .map((one) => one.orig_name ?? one)
    .join(", ");

/** A form is its values by name. A name is a label, then "#" and a number, since labels repeat. */
export function formWords({ boxes, folds }) {
  /** Whether a run reads this box. One that is hidden under another choice does not count. */
  function counts(form, name) {
    const when = boxes[name]?.when;
    return name in boxes && name in form && (!when || (form[when.box] === when.value) === when.holds);
  }

  const counted = (form) => Object.keys(boxes).filter((name) => counts(form, name));

  /** A label that several columns have comes after that of its column. */
  function labelOf(name) {
    const { label, when } = boxes[name];
    return when && `${label}#2` in boxes ? `${boxes[when.box].label}: ${label}` : label;
  }

  function phrase(form, name, label) {
    const value = form[name];
    if (typeof value === "boolean") return `${label} ${value ? "on" : "off"}`;
    const title = new Map(boxes[name].titles).get(value);
    // A model or a server goes by the last part of its path.
    const text = textOf(value)
      .replace(/\s+/g, " ")
      .replace(/\S*\/(?=\S)/g, "");
    return title ? `${label}: ${title}` : text && `${label} ${clipped(text, LONGEST_VALUE)}`;
  }

  const differ = (one, other, name) => textOf(one[name]) !== textOf(other[name]);

  return {
    /** The labels of the boxes that count in both forms, and differ. */
    differences: (one, other) =>
      counted(one)
        .filter((name) => counts(other, name) && differ(one, other, name))
        .map(labelOf),

    /** What sets a result apart from those with `others` as their forms, leaving out its prompts. */
    apart({ form, inexact = [] }, others) {
      const names = counted(form);
      // A choice such as "Your own models…" says less than the boxes that it reveals.
      const revealing = names.map((name) => boxes[name].when?.holds && boxes[name].when.box);
      const differs = (name) =>
        others.some((other) => (counts(other, name) ? differ(form, other, name) : boxes[name].when?.holds));
      return names
        .filter((name) => !name.startsWith("Prompt#") && !name.startsWith("Prompts#") && differs(name))
        .filter((name) => !revealing.includes(name) && !inexact.includes(name))
        .map((name) => phrase(form, name, labelOf(name)))
        .filter(Boolean);
    },

    /** Each fold's heading names what is set inside it, so that no setting acts unseen. */
    headings: (form) =>
      folds.map((title, fold) => {
        const set = counted(form)
          .filter((name) => boxes[name].fold === fold && textOf(form[name]) !== textOf(boxes[name].usual))
          .map((name) => phrase(form, name, boxes[name].label));
        return [title, ...set].filter(Boolean).join(" · ");
      }),
  };
}
