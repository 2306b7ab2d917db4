// The same tokens written twice on one clock, which runs down the page. A box is as tall as its pass was long.
import { button, count, fill, fixed, h, reducedMotion } from "../viewer/dom.js";
import { runOrigin } from "./parts.js";
import { roundText } from "../viewer/tokens.js";

const SLOWED = 4;

/** `blocks` are { seconds, kind, tokens }. */
function lane(title, blocks, longest) {
  let end = 0;
  const timed = blocks.map(({ seconds, kind, tokens }) => {
    const style = { top: `${(100 * end) / longest}%`, height: `${(100 * seconds) / longest}%` };
    const element = h(`.ln-block.is-${kind}`, { style }, h("span", tokens));
    return { element, kind, start: end, end: (end += seconds) };
  });
  const passes = timed.filter(({ kind }) => kind === "target");
  const score = h("span");
  const flag = h(".ln-flag", { style: { top: `${(100 * end) / longest}%` } }, `✓ done in ${fixed(end, 2)} s`);
  function at(time) {
    for (const block of timed) {
      const share = Math.max(0, Math.min(1, (time - block.start) / (block.end - block.start)));
      block.element.style.setProperty("--share", share);
      block.element.classList.toggle("is-done", time >= block.end);
    }
    score.textContent = count(passes.filter((pass) => time >= pass.end).length, "target pass");
    flag.hidden = time < end;
  }
  const track = h(
    ".ln-lane-track",
    timed.map(({ element }) => element),
    flag,
  );
  return { element: h(".ln-lane", h("h3", title, score), track), at, end };
}

export function race({ data: { sky } }) {
  const { trace } = sky;
  const rounds = trace.rounds.slice(0, sky.opening);
  const alone = rounds
    .flatMap((round) => round.pieces)
    .map((piece, n) => ({ seconds: trace.baseline.step_seconds[n], kind: "target", tokens: piece }));
  const drafted = rounds.flatMap((round) => [
    { seconds: round.draft_seconds, kind: "draft" },
    { seconds: round.seconds - round.draft_seconds, kind: "target", tokens: roundText(trace, round) },
  ]);
  const longest = Math.max(
    ...[alone, drafted].map((blocks) => blocks.reduce((sum, b) => sum + b.seconds, 0)),
  );
  const lanes = [lane("Target alone", alone, longest), lane("With a draft", drafted, longest)];
  const end = Math.max(...lanes.map((one) => one.end));
  const play = button("", () => (frame ? pause() : start()), { class: "ds-button ds-play" });
  let frame = null;
  let time = end;

  function pause() {
    cancelAnimationFrame(frame);
    frame = null;
    fill(play, time < end ? "Play" : "Replay");
  }

  function start() {
    const began = performance.now() - (time < end ? time * SLOWED * 1000 : 0);
    fill(play, "Pause");
    (function tick() {
      time = Math.min(end, (performance.now() - began) / 1000 / SLOWED);
      lanes.forEach((one) => one.at(time));
      if (time < end) frame = requestAnimationFrame(tick);
      else pause();
    })();
  }

  lanes.forEach((one) => one.at(end));
  pause();
  const key = (kind, words) => h(`span.ln-key.is-${kind}`, words);
  const element = [
    h(
      ".ln-race",
      h(".ln-clock", h("span", "time →")),
      lanes.map((one) => one.element),
    ),
    h(
      ".ln-choices",
      play,
      key("target", "one target pass"),
      key("draft", "the draft guessing"),
      key("good", "a guess that was kept"),
      h("span.ds-hint", `Real timings, slowed ${SLOWED}×`),
    ),
    runOrigin(trace),
  ];
  return { element, enter: () => reducedMotion() || frame || start(), leave: pause };
}
