// Keeps a visit through reloads, in this browser only.

const WEEK = 7 * 24 * 3600 * 1000;

const news = new EventTarget();
let refused = false;

/** Whether storage has been full or turned off, so that something was not kept. */
export const isRefused = () => refused;
export const onRefused = (listener) => news.addEventListener("refused", listener);

function refuse(error) {
  console.warn(error);
  if (refused) return;
  refused = true;
  queueMicrotask(() => news.dispatchEvent(new Event("refused")));
}

/** Small values, which end with the browser's tab. */
export function recall(name) {
  try {
    return JSON.parse(sessionStorage.getItem(`draftscope ${name}`));
  } catch {
    return null;
  }
}

export function remember(name, value) {
  try {
    sessionStorage.setItem(`draftscope ${name}`, JSON.stringify(value));
  } catch (error) {
    refuse(error);
  }
  return value;
}

// Results outgrow sessionStorage. IndexedDB outlives the tab, so old visits are cleared from it.
const visit = recall("visit") ?? remember("visit", crypto.getRandomValues(new Uint32Array(4)).join("-"));

const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("draftscope");
  opening.onupgradeneeded = () => opening.result.createObjectStore("results").createIndex("time", "time");
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});

async function request(mode, ask) {
  try {
    const transaction = (await database).transaction("results", mode);
    const asked = ask(transaction.objectStore("results"));
    transaction.commit(); // now, because the page may be closing
    return await new Promise((resolve, reject) => {
      transaction.oncomplete = () => resolve(asked.result);
      transaction.onabort = () => reject(transaction.error);
    });
  } catch (error) {
    refuse(error);
  }
}

/** One tab's results in this visit, by their ids. */
export const resultStore = (tab) => ({
  get: async (id) => (await request("readonly", (store) => store.get([visit, tab, id])))?.result,
  put: (result) =>
    request("readwrite", (store) => store.put({ result, time: Date.now() }, [visit, tab, result.id])),
  remove: (id) => request("readwrite", (store) => store.delete([visit, tab, id])),
});

const old = IDBKeyRange.upperBound(Date.now() - WEEK);
request("readonly", (store) => store.index("time").getAllKeys(old)).then((keys = []) => {
  for (const key of keys) if (key[0] !== visit) request("readwrite", (store) => store.delete(key));
});
