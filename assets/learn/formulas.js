// The arithmetic and the sampling rules. Tests hold them to app/trace/costs.py and the engine.
import { speedup, sum } from "../viewer/costs.js";

export { sum };

export const expectedTokens = (alpha, gamma) => sum(Array.from({ length: gamma + 1 }, (_, i) => alpha ** i));

export const expectedSpeedup = (alpha, gamma, c, v) =>
  speedup(
    { step: 1, check: () => v, draft_step: c },
    { tokens: expectedTokens(alpha, gamma), rounds: { [gamma]: 1 }, draft_steps: gamma },
  );

/** The least α that does not lose, or null if even a perfect draft does. */
export function breakEven(gamma, c, v) {
  if (expectedSpeedup(1, gamma, c, v) < 1) return null;
  let [low, high] = [0, 1];
  while (high - low > 1e-9) {
    const middle = (low + high) / 2;
    if (expectedSpeedup(middle, gamma, c, v) < 1) low = middle;
    else high = middle;
  }
  return high;
}

export const keepChance = (p, q) => (p >= q ? 1 : p / q);

export function residual(p, q) {
  const shortfall = p.map((wanted, i) => Math.max(0, wanted - q[i]));
  const total = sum(shortfall);
  return total > 0 ? shortfall.map((share) => share / total) : p;
}

function choose(weights, random) {
  let left = random() * sum(weights);
  const index = weights.findIndex((weight) => (left -= weight) < 0);
  return index < 0 ? weights.findLastIndex((weight) => weight > 0) : index;
}

// Each rule is the chance of keeping a guess, and what a replacement is drawn from.
export const RULES = {
  exact: [keepChance, residual],
  redraw: [keepChance, (p) => p],
  threshold: [(p, q) => Number(p >= q), residual],
};

export function sample(rule, p, q, random = Math.random) {
  const [chance, replacement] = RULES[rule];
  const guess = choose(q, random);
  const kept = random() < chance(p[guess], q[guess]);
  return { guess, kept, token: kept ? guess : choose(replacement(p, q), random) };
}
