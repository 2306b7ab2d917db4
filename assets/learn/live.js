// Forms that run the reader's own text on the server, one job at a time.
import { button, fill, h } from "../viewer/dom.js";
import { statusStrip } from "../web/feed.js";
import { shortName } from "./parts.js";

export function liveRuns(trigger, { target, download }) {
  const forms = [];
  let running = null;

  function refresh() {
    for (const { run, stop, note, ran } of forms) {
      // Not `disabled`, which would drop the keyboard's focus.
      run.setAttribute("aria-disabled", Boolean(running));
      stop.hidden = !running;
      note.textContent = `Runs live on ${shortName(target)}. ${ran ? "" : download}`;
    }
  }

  /** `fields` maps "text", and perhaps "other", to [label, value]. `show(result)` draws the answer. */
  function form(job, action, fields, show) {
    const status = statusStrip();
    const inputs = {};
    const labelled = Object.entries(fields).map(([name, [label, value]]) => {
      inputs[name] = h("input", { type: "text", value, autocomplete: "off", autocapitalize: "off" });
      return h("label", h("span", label), inputs[name]);
    });
    const run = h("button.ds-button.ln-primary", { type: "submit" }, action);
    const stop = button("Stop", () => trigger("stop"));
    const note = h("p.ds-hint");

    const own = { run, stop, note, status, show, ran: false };

    function onsubmit(event) {
      event.preventDefault();
      if (running) return;
      running = own;
      refresh();
      status.receive({ type: "status", text: "Starting", fraction: null });
      trigger("submit", { job, text: inputs.text.value, other: inputs.other?.value });
    }

    forms.push(own);
    refresh();
    return fill(h("form.ln-live", { onsubmit }), h(".ln-fields", labelled, run, stop), note, status.element);
  }

  function receive(message) {
    if (!running) return;
    running.status.receive(message);
    if (message.type === "result") {
      running.show(message.result);
      running.ran = true;
      // On a phone, the form and its table do not fit one screen.
      running.run.closest(".ln-figure").querySelector("table").scrollIntoView({ block: "nearest" });
    } else if (message.type === "done") {
      running = null;
      refresh();
    }
  }
  return { form, receive };
}
