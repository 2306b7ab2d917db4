// The Learn tab's view: one step at a time, each with an address of its own.
import { linkTo, openTab, openedWith, setAddress } from "../web/address.js";
import { fill, h } from "../viewer/dom.js";
import { liveRuns } from "./live.js";
import { drawStep } from "./step.js";

export function mount(root, trigger) {
  let live = null;
  return (message) => {
    if (message.type !== "lesson") return live?.receive(message);
    live = liveRuns(trigger, message.live);
    lesson(root, message.steps, { data: message.data, live, shared: {} });
  };
}

function lesson(root, steps, context) {
  const drawn = [];
  const slot = h("div");
  const query = (number) => (number ? { step: number } : {});
  const numberIn = (text) => (/^\d+$/.test(text) && Number(text) < steps.length ? Number(text) : 0);
  let current = null;

  // Real links, so that they can be copied or opened in another tab.
  function link(selector, href, follow, ...children) {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      follow();
    };
    return h(`a${selector}`, { href, onclick }, children);
  }
  const linkToStep = (selector, number, ...children) =>
    link(selector, linkTo("learn", query(number)), () => go(number), children);
  const words = (number, part) => steps[number].parts[part]?.[0].slice(1).join("");
  const mainPath = steps.findLastIndex((step) => !step.parts.deeper);
  const place = (number) =>
    words(number, "deeper") ?? (number ? `Step ${number} of ${mainPath}` : "Speculative decoding");

  const stops = steps.map((_, number) =>
    number > mainPath
      ? linkToStep("", number, words(number, "label"))
      : linkToStep("", number, h("b", String(number)), h("span", words(number, "label"))),
  );

  function explore() {
    history.pushState(null, "", linkTo("explore", {}));
    openTab("explore");
  }

  function footer(number) {
    const last = number === steps.length - 1;
    const next = number
      ? `${number < mainPath ? "Next" : "Deeper"}: ${steps[number + 1]?.title}`
      : "Show me, step by step";
    return h(
      ".ln-footer",
      last
        ? link(".ln-next", linkTo("explore", {}), explore, "On to Explore: run your own prompt →")
        : linkToStep(".ln-next", number + 1, `${next}\u00a0→`),
      number > 0 && linkToStep(".ln-back", number - 1, "← Back"),
    );
  }

  function show(number) {
    drawn[current]?.leave?.();
    current = number;
    drawn[number] ??= drawStep(steps[number], place(number), footer(number), context);
    fill(slot, drawn[number].element);
    stops.forEach((stop, n) => stop.setAttribute("aria-current", n === number ? "step" : "false"));
    drawn[number].enter?.();
  }

  function go(number) {
    if (number === current || !steps[number]) return;
    history.pushState(null, "", linkTo("learn", query(number)));
    setAddress("learn", query(number));
    show(number);
    slot.querySelector("h2").focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  addEventListener("popstate", () => {
    const address = new URLSearchParams(location.search);
    const tab = address.get("tab") ?? "learn";
    if (tab === "learn") {
      show(numberIn(address.get("step")));
      setAddress("learn", query(current));
    }
    openTab(tab);
  });

  addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const modified = event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
    const taken =
      event.target.closest("input, [role=tab]") || event.target.scrollWidth > event.target.clientWidth + 1;
    if (by && root.offsetParent && !modified && !taken) go(current + by);
  });

  fill(
    root,
    h(
      "nav.ln-stops",
      { "aria-label": "Steps. The left and right arrow keys also step." },
      stops.slice(0, mainPath + 1),
      h(".ln-deeper", h("i", "Deeper"), stops.slice(mainPath + 1)),
    ),
    slot,
  );
  show(numberIn(openedWith("learn", "step")));
}
