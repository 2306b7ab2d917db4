"""The figures and the words, from runs whose times are known."""

import pytest

import app
from app.compare.analysis import outcome
from app.compare.records import Column, Comparison
from app.explore.analysis import acceptance_by_position, draft_cost, round_cost
from app.explore.verdict import closing_sum, verdict
from app.trace.records import Baseline, Position, Round
from app.web.recordings import recordings

from ..samples import TRACE


def run(accepted, *, length=4, draft_step=0.1, check=1.2, steps=None, **changes):
    """A trace with these acceptances, where a baseline step takes a second unless `steps` says otherwise."""
    rounds = [
        Round(
            draft_ids=[1] * length,
            target_ids=[1] * (length + 1),
            accepted=count,
            emitted_ids=[1] * (count + 1),
            pieces=["a"] * (count + 1),
            positions=[Position(candidates=[])] * (length + 1),
            draft_stop="length",
            draft_seconds=draft_step * length,
            draft_step_seconds=[draft_step] * length,
            verify_seconds=check,
            seconds=draft_step * length + check,
        )
        for count in accepted
    ]
    ids = [1] * (sum(accepted) + len(accepted))
    steps = steps or [1.0] * len(ids)
    baseline = Baseline(
        output_ids=ids, text="", prefill_seconds=2, decode_seconds=sum(steps), step_seconds=steps
    )
    fields = {"rounds": rounds, "output_ids": ids, "text": "a" * len(ids), "draft_choices": None}
    fields |= {"baseline": baseline, "prefill_seconds": 3.0, "warnings": []}
    return app.load(TRACE).model_copy(update=fields | changes)


def compared(**traces):
    return outcome(Comparison(columns=[Column(label=label, trace=trace) for label, trace in traces.items()]))


def test_the_summary_follows_its_definitions():
    trace = run([4, 1, 0])
    summary = trace.summary
    assert (summary.alpha, summary.acceptance_rate) == pytest.approx((5 / 7, 5 / 12))
    assert (summary.tokens_per_pass, summary.speedup) == pytest.approx((8 / 3, 8 / 4.8))
    assert summary.end_to_end_speedup == pytest.approx(10 / 7.8)
    assert draft_cost(trace) == pytest.approx(0.1)
    assert acceptance_by_position(trace) == [(2, 3), (1, 2), (1, 1), (1, 1)]
    assert closing_sum(trace) == "2.67 tokens a round ÷ (1.20 checking + 0.40 drafting + 0.00 other) ≈ 1.67×"
    assert verdict(trace)[:3] == (
        "faster",
        "1.67× faster, same text.",
        "8 tokens took 3 target passes instead of 8.",
    )


def test_figures_are_null_where_undefined():
    summary = run([0, 0], length=0, baseline=None).summary
    assert (summary.alpha, summary.acceptance_rate, summary.speedup, summary.tokens_per_pass) == (
        None,
        None,
        None,
        1,
    )
    assert run([0, 0]).summary.acceptance_rate == 0


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        (run([0, 1]), "only 12% of the guesses were kept"),
        (run([3, 3], check=4), "checking 5.0 positions cost 4.0 times"),
        (run([4, 4], draft_step=1), "100% of the guesses were kept, but the draft is not cheap enough"),
    ],
)
def test_a_slowdown_is_called_one_and_explained(trace, reason):
    said = verdict(trace)
    assert (said.tone, said.headline[:7]) == ("slower", "Slower:")
    assert reason in said.detail


def test_the_shipped_examples_are_what_their_titles_say():
    shipped = {name: found.document for name, found in recordings("explore", app.Trace, app.load).items()}
    assert shipped["code"].summary.speedup > 2
    assert shipped["loss"].summary.speedup < 0.9
    for trace in shipped.values():
        assert trace.summary.tokens_per_pass / sum(round_cost(trace)) == pytest.approx(trace.summary.speedup)


def test_the_winner_is_named_with_agreement_against_cost():
    cheap, wise = run([2, 2], draft_step=0.05), run([3, 3], draft_step=0.4)
    result = compared(wise=wise, cheap=cheap)
    assert (result.winners, result.headline) == ([1], "cheap wins at 2.14×.")
    assert "fewer tokens than one of wise (3.00 against 4.00), but costs less" in result.reason
    assert "pays for its higher cost" in compared(cheap=run([1, 0], draft_step=0.05), wise=wise).reason


def test_a_difference_within_the_noise_is_a_tie():
    a, b = run([3] * 4), run([3] * 4, check=1.4)
    assert compared(a=a, b=run([3] * 4, check=1.25)).winners == [0, 1]
    assert compared(a=a, b=b).winners == [0]
    unsteady = run([3] * 4, steps=[0.8] * 8 + [1.2] * 8)
    assert compared(a=unsteady, b=b).headline.startswith("A tie")


def test_nobody_wins_when_all_are_slower():
    result = compared(a=run([0, 0]), b=run([0, 0], check=2))
    assert result.winners == []
    assert "slower" in result.headline


def test_other_prompts_and_hardware_are_warned_of():
    here = run([3, 3])
    there = run([1, 1], prompt="other", environment=here.environment.model_copy(update={"hardware": "other"}))
    assert [warning.split()[1] for warning in compared(a=here, b=there).warnings] == ["prompts", "hardware"]
    assert compared(a=here, b=here).warnings == []


@pytest.mark.parametrize(
    ("check", "step", "noted"),
    [(1.3, 1, False), (2.4, 1, True), (2.4, 2, False)],
    ids=["quiet", "disturbed", "a long text slows both runs"],
)
def test_checks_that_were_slower_in_the_run_than_afterwards_are_noted(check, step, noted):
    trace = run([2, 2], check=check, steps=[step] * 6).model_copy(update={"pass_seconds": [1, 1, 1, 1, 1.2]})
    assert any("Checking took 2.0 times" in note for note in verdict(trace).notes) == noted
    assert len(verdict(trace).notes) == noted
