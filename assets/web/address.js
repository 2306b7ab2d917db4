// The page's address and its tabs.
import { recall, remember } from "./storage.js";

const opening = new URLSearchParams(location.search);
if (opening.has("step") && !opening.has("tab")) opening.set("tab", "learn"); // only the lesson has steps
const queries = new Map(opening.has("tab") ? [[opening.get("tab"), Object.fromEntries(opening)]] : []);
const visitors = new Map();
const waiting = new Map();
const openers = new Map(); // what had the keyboard's focus when a tab was left
const HOME = "learn"; // the tab of an address that names none
let opened = false;

export const wasReloaded = performance.getEntriesByType("navigation")[0]?.type !== "navigate";

/** The query that the page was opened with, if it asks `tab` for something. */
export function linkedQuery(tab) {
  const asks = [...opening.keys()].some((name) => /^(recording|(target|server)\d?)$/.test(name));
  return asks && opening.get("tab") === tab ? Object.fromEntries(opening) : null;
}

/** A value from the address that the page was opened with, if that address was for `tab`. */
export const openedWith = (tab, name) => (opening.get("tab") === tab ? opening.get(name) : null);

export function linkTo(tab, query) {
  const url = new URL(location.pathname, location.href);
  url.search = new URLSearchParams({ tab, ...query });
  if (opening.has("__theme")) url.searchParams.set("__theme", opening.get("__theme"));
  return url.href;
}

/** Put a tab's state in the address bar, where it returns whenever the tab does. */
export function setAddress(tab, query) {
  queries.set(tab, query);
  history.replaceState(null, "", linkTo(tab, query));
}

export function dropFromAddress(tab, name) {
  delete queries.get(tab)?.[name];
  const url = new URL(location.href);
  url.searchParams.delete(name);
  history.replaceState(null, "", url);
}

const addressedTab = () => new URLSearchParams(location.search).get("tab") ?? HOME;

/** Each change of tab is an entry in the history, so that Back returns from it. */
export function enterTab(tab) {
  if (opened && tab !== addressedTab()) history.pushState(null, "", linkTo(tab, {}));
  setAddress(tab, queries.get(tab) ?? {});
  returnToPlace(tab);
}

/** Put the visitor where they were when `tab` sent them to another. */
async function returnToPlace(tab) {
  const top = recall(`place in ${tab}`);
  if (top === null) return;
  remember(`place in ${tab}`, null);
  const isDrawn = () => document.querySelector(`#${tab} .ds-card`)?.offsetParent;
  await until(() => isDrawn() && document.documentElement.scrollHeight >= top + innerHeight - 1, 40);
  if (addressedTab() !== tab) return;
  openers.get(tab)?.focus({ preventScroll: true });
  scrollTo(0, top);
}

export const backTo = (tab) => tabButton(tab)?.click();

addEventListener("popstate", () => tabButton(addressedTab())?.click());

const tabButton = (tab) => document.querySelector(`[role="tab"][data-tab-id="${tab}"]`);

async function until(done, tries) {
  while (tries-- && !done()) await new Promise((resume) => setTimeout(resume, 50));
}

/** Open the tab that the address names, or else note that the server chose `first`. */
export async function openLinkedTab(first) {
  const tab = opening.get("tab");
  const isOpen = () => tabButton(tab)?.ariaSelected === "true" || void tabButton(tab)?.click();
  if (["learn", "explore", "compare", "tune"].includes(tab)) await until(isOpen, 200);
  else if (first !== HOME) enterTab(first);
  opened = true;
}

/** Resolves once the tab on show has drawn its view. */
export const firstDrawn = () => until(() => opened && document.querySelector(".ds .ds-card"), 200);

/** Switch tabs, handing the other tab `message` if there is one. A tab is only mounted once opened. */
export function openTab(tab, message) {
  const from = addressedTab();
  if (message && from !== tab) {
    remember(`place in ${from}`, scrollY);
    openers.set(from, document.activeElement);
  }
  if (message && visitors.has(tab)) visitors.get(tab)({ ...message, from });
  else if (message) waiting.set(tab, { ...message, from });
  tabButton(tab)?.click();
  scrollTo(0, 0);
}

/** Take the messages that other tabs send to this one. */
export function onVisit(tab, receive) {
  visitors.set(tab, receive);
  if (waiting.has(tab)) receive(waiting.get(tab));
}
