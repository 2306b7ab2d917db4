// The browser's copy of the cost model in app/trace/costs.py. A test holds the two together.

export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** `work` is { tokens, rounds (by draft size), draft_steps }, and `costs` is { step, check(size), draft_step }. */
export function speedup(costs, work) {
  const checking = sum(
    Object.entries(work.rounds).map(([size, rounds]) => rounds * costs.check(Number(size))),
  );
  return (work.tokens * costs.step) / (checking + work.draft_steps * costs.draft_step);
}

export const linearCosts = (step, draftStep, position) => ({
  step,
  check: (size) => step + size * position,
  draft_step: draftStep,
});
