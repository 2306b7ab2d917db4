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

/** Switch tabs, handing the other tab `message` if there is one. A tab is only mounted once opened. */
export function openTab(tab, message) {
  if (message && visitors.has(tab)) visitors.get(tab)(message);
  else if (message) waiting.set(tab, message);
  document.querySelector(`[role="tab"][data-tab-id="${tab}"]`)?.click();
  scrollTo(0, 0);
}

/** Take the messages that other tabs send to this one. */
export function onVisit(tab, receive) {
  visitors.set(tab, receive);
  // After the tab's own first feed, which is read as soon as it has mounted.
  if (waiting.has(tab)) setTimeout(() => receive(waiting.get(tab)));
}
