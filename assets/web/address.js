// The page's address and its tabs.

const opening = new URLSearchParams(location.search);
const queries = new Map(opening.has("tab") ? [[opening.get("tab"), Object.fromEntries(opening)]] : []);
const visitors = new Map();
const waiting = new Map();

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

export const enterTab = (tab) => setAddress(tab, queries.get(tab) ?? {});

const tabButton = (tab) => document.querySelector(`[role="tab"][data-tab-id="${tab}"]`);

async function until(done, tries) {
  while (tries-- && !done()) await new Promise((resume) => setTimeout(resume, 50));
}

/** Open the tab that the address names, and wait for its view. While Gradio mounts things, it drops updates. */
export async function openLinkedTab() {
  const tab = opening.get("tab");
  if (!["learn", "explore", "compare", "tune"].includes(tab)) return;
  const isOpen = () => tabButton(tab)?.ariaSelected === "true" || void tabButton(tab)?.click();
  await until(isOpen, 200);
  await until(() => document.querySelector(`#${tab} .ds > *`), 200);
}

/** Switch tabs, handing the other tab `message` if there is one. A tab is only mounted once opened. */
export function openTab(tab, message) {
  if (message && visitors.has(tab)) visitors.get(tab)(message);
  else if (message) waiting.set(tab, message);
  tabButton(tab)?.click();
  scrollTo(0, 0);
}

/** Take the messages that other tabs send to this one. */
export function onVisit(tab, receive) {
  visitors.set(tab, receive);
  // After the tab's own first feed, which is read as soon as it has mounted.
  if (waiting.has(tab)) setTimeout(() => receive(waiting.get(tab)));
}
