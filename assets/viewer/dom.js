// Elements are built from nodes, never from HTML strings, so text can only ever be text.

/** h("button.primary", { onclick, title }, ...children). Children may be nested, null or false. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  const hasOptions = rest[0]?.constructor === Object;
  for (const [name, value] of Object.entries(hasOptions ? rest.shift() : {})) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((rule) => element.style.setProperty(...rule));
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

/** Replace an element's children. */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== undefined && child !== false && child !== "") fragment.append(child);
  }
  element.replaceChildren(fragment);
  return element;
}

export const button = (label, onclick, options = {}) =>
  h("button.ds-button", { type: "button", onclick, ...options }, label);

export const card = (title, ...children) => h("section.ds-card", title && h("h3.ds-title", title), children);

const NUMBERS = new Intl.NumberFormat("en");

export const count = (number, noun) =>
  `${NUMBERS.format(number)} ${noun}${number === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

/** Rounds as Python does, a tie to the even digit, so that a number reads alike wherever it is written. */
export function fixed(value, digits) {
  /* eslint-disable no-restricted-properties */
  const [, kept, rest] = value.toFixed(digits + 30).match(/^(.*)(\d{30})$/) ?? [];
  const tie = rest === "5".padEnd(30, "0") && /[02468]\.?$/.test(kept);
  return tie ? kept.replace(/\.$/, "") : value.toFixed(digits);
  /* eslint-enable no-restricted-properties */
}

export function percent(share) {
  if (share > 0 && share < 0.005) return "<1%";
  if (share < 1 && share > 0.995) return ">99%";
  return `${fixed(share * 100, 0)}%`;
}

export function duration(seconds) {
  if (seconds >= 1) return `${fixed(seconds, 2)} s`;
  return `${fixed(seconds * 1000, seconds < 0.01 ? 1 : 0)} ms`;
}

export const reducedMotion = () => matchMedia("(prefers-reduced-motion: reduce)").matches;

/** Scroll `box` alone until `child` shows. scrollIntoView would move the whole page too. */
export function reveal(box, child) {
  const outer = box.getBoundingClientRect();
  const inner = child.getBoundingClientRect();
  const needed = (from, to, start, end) =>
    from < start ? from - start : Math.max(0, Math.min(to - end, from - start));
  box.scrollTop += needed(inner.top, inner.bottom, outer.top, outer.bottom);
  const covered = box.querySelector(":scope > .ds-track > .ds-row-labels")?.offsetWidth ?? 0;
  box.scrollLeft += needed(inner.left, inner.right, outer.left + covered, outer.right);
}
