// Forms that run the reader's own text on the server, one job at a time.
import { button, fill, h } from "../viewer/dom.js";
import { afterJobs, announceJob, isLost, onLost, REFUSED, UNREACHABLE } from "../web/connection.js";
import { recall, remember } from "../web/storage.js";
import { statusStrip } from "../web/feed.js";
import { shortName } from "./parts.js";

const INTERRUPTED = "A lost connection or a reload interrupted this run.";

let end = () => {};

/** For the listener that Python wires to a request that failed. */
export const fail = () => end(REFUSED);

const keptFor = (job) => recall(`learn ${job}`) ?? {};

export const keptResult = (job) => keptFor(job).result;

export function liveRuns(trigger, { target, download }) {
  const forms = [];
  let running = null;

  function refresh() {
    for (const { run, stop, note } of forms) {
      // Not `disabled`, which would drop the keyboard's focus.
      run.setAttribute("aria-disabled", Boolean(running));
      stop.hidden = !running;
      note.textContent = `Runs live on ${shortName(target)}. ${download}`;
    }
  }

  end = (error) => {
    if (error) running?.status.end(error);
    if (!isLost()) running?.keep({ running: false });
    running = null;
    refresh();
  };
  onLost(() => end(`${INTERRUPTED} ${UNREACHABLE}`));
  // The note was written when the server started, and any job since may have made the download.
  const checkDownload = () => download && trigger("refresh");
  afterJobs(checkDownload);

  /** `fields` maps "text", and perhaps "other", to [label, value]. `show(result)` draws the answer. */
  function form(job, action, fields, show) {
    const status = statusStrip();
    const inputs = {};
    const kept = keptFor(job);
    const keep = (changes) => remember(`learn ${job}`, Object.assign(kept, changes));
    const labelled = Object.entries(fields).map(([name, [label, value]]) => {
      inputs[name] = h("input", {
        type: "text",
        value: kept[name] ?? value,
        autocomplete: "off",
        autocapitalize: "off",
      });
      inputs[name].addEventListener("input", () => keep({ [name]: inputs[name].value }));
      return h("label", h("span", label), inputs[name]);
    });
    const run = h("button.ds-button.ln-primary", { type: "submit" }, action);
    const stop = button("Stop", () => trigger("stop"));
    const note = h("p.ds-hint");

    const own = { run, stop, note, status, show, keep };

    function onsubmit(event) {
      event.preventDefault();
      if (running) return;
      if (isLost()) return status.end(UNREACHABLE);
      running = own;
      keep({ running: true });
      refresh();
      status.start();
      trigger("submit", { job, text: inputs.text.value, other: inputs.other?.value });
    }

    if (forms.push(own) === 1) checkDownload();
    if (kept.running) status.end(`${INTERRUPTED} Run it again.`);
    if (kept.result) queueMicrotask(() => show(kept.result)); // once its figure is whole
    refresh();
    return fill(h("form.ln-live", { onsubmit }), h(".ln-fields", labelled, run, stop), note, status.element);
  }

  function receive(message) {
    if (message.type === "live") {
      download = message.download;
      refresh();
    }
    if (!running || !message.job) return;
    running.status.receive(message);
    if (message.type === "result") {
      running.show(message.result);
      running.keep({ result: message.result });
      // On a phone, the form and its table do not fit one screen.
      running.run.closest(".ln-figure").querySelector("table").scrollIntoView({ block: "nearest" });
    } else if (message.type === "done") {
      end();
      announceJob();
    }
  }
  return { form, receive };
}
