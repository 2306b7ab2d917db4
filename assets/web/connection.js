// What every tab needs to know of the server: that it is out of reach, and that a job has used it.

export const UNREACHABLE = "The server is out of reach. This page reloads once it answers.";
export const REFUSED = "The server did not take that request. Try again in a moment.";

const SILENCE = 60_000; // a running job's feed grows every few seconds

const news = new EventTarget();
let lost = false;
let ran = false;

export const isLost = () => lost;
export const onLost = (listener) => news.addEventListener("lost", listener);

/** A job may have downloaded models, so every note about downloads is worth checking. */
export function announceJob() {
  ran = true;
  news.dispatchEvent(new Event("job"));
}

export function afterJobs(listener) {
  news.addEventListener("job", listener);
  if (ran) listener();
}

function lose() {
  if (lost) return;
  lost = true;
  news.dispatchEvent(new Event("lost"));
}

// Gradio tells of a lost connection only by a toast. It then ignores every event, and reloads when it can.
const toasts = document.querySelector(".toast-wrap") ?? document.body;
new MutationObserver(() => {
  const said = document.querySelector(".toast-wrap")?.textContent;
  if (said?.includes("Connection to the server was lost")) lose();
}).observe(toasts, { childList: true, subtree: true });

async function reloadOnceBack() {
  const answer = await fetch("config", { signal: AbortSignal.timeout(10_000) }).catch(() => null);
  if (answer?.ok) location.reload();
  else setTimeout(reloadOnceBack, 2000);
}

/** A connection can also die with no error, which Gradio never notices. Call the result on any news. */
export function silenceWatch() {
  let timer;
  return (expectingMore) => {
    clearTimeout(timer);
    if (!expectingMore) return;
    timer = setTimeout(() => {
      lose();
      reloadOnceBack();
    }, SILENCE);
  };
}
