"""The formulas, against the paper and a simulation; and the browser's copies against Python's."""

import json
import random
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from app.engine.acceptance import residual
from app.learn.analysis import redrawn_from_p
from app.trace.costs import (
    CostModel,
    Work,
    expected_operations,
    expected_speedup,
    expected_tokens,
    linear_costs,
)
from app.web.viewer import STATIC

# Leviathan, Kalman and Matias (2023), Table 1, with c = 0: α, γ, operations, speed
TABLE_1 = [
    (0.6, 2, 1.53, 1.96),
    (0.7, 3, 1.58, 2.53),
    (0.8, 2, 1.23, 2.44),
    (0.8, 5, 1.63, 3.69),
    (0.9, 2, 1.11, 2.71),
    (0.9, 10, 1.60, 6.86),
]
GRID = list(product([0, 0.3, 0.72, 0.95, 1], [1, 4, 16], [0, 0.09, 0.5, 1], [1, 1.4, 3]))
P, Q = [0.5, 0.3, 0.2, 0], [0.1, 0.1, 0.5, 0.3]


@pytest.mark.parametrize(("alpha", "gamma", "operations", "speed"), TABLE_1)
def test_the_papers_table(alpha, gamma, operations, speed):
    assert round(expected_operations(alpha, gamma), 2) == operations
    assert round(expected_speedup(alpha, gamma), 2) == speed


def test_tokens_a_round_match_simulated_rounds():
    draws = random.Random(0)
    tokens = [1 + next((i for i in range(5) if draws.random() >= 0.7), 5) for _ in range(20_000)]
    assert sum(tokens) / len(tokens) == pytest.approx(expected_tokens(0.7, 5), rel=0.02)


def test_a_useless_draft_yields_one_token_and_a_perfect_one_all():
    assert (expected_tokens(0, 6), expected_tokens(1, 6)) == (1, 7)


def best_length(alpha, c, v, longest):
    return max(range(1, longest + 1), key=lambda gamma: expected_speedup(alpha, gamma, c, v))


@given(st.floats(0.05, 0.95), st.floats(0.02, 1), st.floats(1, 3))
def test_a_guess_pays_only_while_its_chance_exceeds_c_times_the_speedup(alpha, c, v):
    def pays(gamma):
        return alpha ** (gamma + 1) > c * expected_speedup(alpha, gamma, c, v)

    assert best_length(alpha, c, v, 500) == next(gamma for gamma in range(1, 500) if not pays(gamma))


@pytest.fixture
def js(page, offline_server):
    """js(body, argument) evaluates `body` in Chromium, with the browser's arithmetic as `f`."""
    page.goto(f"{offline_server.url}{STATIC}/viewer/costs.js")
    load = "{ ...await import('./costs.js'), ...await import('../learn/formulas.js') }"
    return lambda body, given: page.evaluate(f"async (given) => {{ const f = {load}; {body} }}", given)


def test_rounds_are_priced_by_their_size_and_steps():
    costs, work = CostModel(10, [10, 11, 13], draft_step=2, per_position=0.5), Work(9, {0: 1, 1: 2, 4: 1}, 6)
    assert costs.price(work) == (12, 10 + 22 + 13, 5)
    assert costs.speedup(work) == 90 / 62


@pytest.mark.browser
def test_the_browsers_cost_model_is_pythons(js):
    work = Work(9, {0: 1, 1: 2, 4: 1}, 6)
    priced = js("return f.speedup(f.linearCosts(25, 3, 0.5), given)", json.loads(json.dumps(work._asdict())))
    assert priced == pytest.approx(linear_costs(25, 3, 0.5).speedup(work))


@pytest.mark.browser
def test_the_browsers_arithmetic_is_pythons(js):
    results = js(
        """return given.map(([a, g, c, v]) => [
          f.expectedTokens(a, g), f.expectedSpeedup(a, g, c, v),
          f.breakEven(g, c, v)
        ])""",
        GRID,
    )
    for (alpha, gamma, c, v), (tokens, speedup, even) in zip(GRID, results, strict=True):
        assert tokens == pytest.approx(expected_tokens(alpha, gamma))
        assert speedup == pytest.approx(expected_speedup(alpha, gamma, c, v))
        if even is None:
            assert expected_speedup(1, gamma, c, v) < 1
        else:
            assert expected_speedup(even, gamma, c, v) == pytest.approx(1)


@pytest.mark.browser
@pytest.mark.parametrize("q", [Q, P])
def test_the_browsers_residual_is_the_engines(js, q):
    expected = residual(torch.tensor(P), torch.tensor(q)).tolist()
    assert js("return f.residual(...given)", [P, q]) == pytest.approx(expected)


@pytest.mark.browser
def test_only_the_exact_rule_converges_on_p(js):
    draws = random.Random(0)
    exact, redraw, threshold = js(
        """const [p, q, draws] = given;
        return Object.keys(f.RULES).map((rule) => {
          const shares = p.map(() => 0);
          let used = 0;
          for (let n = 0; n < 10000; n++) shares[f.sample(rule, p, q, () => draws[used++]).token] += 1e-4;
          return shares;
        });""",
        [P, Q, [draws.random() for _ in range(30_000)]],
    )
    assert exact == pytest.approx(P, abs=0.015)
    assert exact[3] == 0
    assert redraw == pytest.approx(redrawn_from_p(P, Q), abs=0.015)
    assert min(abs(naive[2] - P[2]) for naive in (redraw, threshold)) > 0.1


@pytest.mark.browser
def test_the_browser_rounds_as_python_does(js):
    cases = [*product([17 / 8, 19 / 8, 2.675, 1.005, 0.5, 1.5, 12.5, 0.125, 0, 2 / 3, -2.125], [0, 1, 2])]
    rounded = js(
        "const { fixed } = await import('./dom.js'); return given.map((one) => fixed(...one))", cases
    )
    assert rounded == [f"{value:.{digits}f}" for value, digits in cases]
