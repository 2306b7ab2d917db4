"""The table, the edit and the guess: against transformers, from the command line, and when hosted."""

import pickle

import pytest
import torch
import transformers

from app import inspect
from app.errors import DraftscopeError
from app.learn.job import InspectRequest, edit_job, guess_job, table_job
from app.learn.records import Row, counterparts
from app.learn.sources import live_pair, sources
from app.learn.tab import exercise_request
from app.runs.jobs import running
from app.web.policy import policy_for

from ..tiny import reference

TEXT = "the cat sat on the mat"


def result(job, target, prompt, other="", **fields):
    with running(
        job, InspectRequest(prompt=prompt, other=other, target=target, draft="none", **fields)
    ) as events:
        return pickle.loads(pickle.dumps(list(events)))[-1]


def logits_of(name, text):
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(name).encode(text))
    with torch.no_grad():
        return ids, reference(name)(ids[None]).logits[0]


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_both_models_rows_are_those_of_transformers(tiny, kind):
    names = tiny(kind), tiny(kind, noise=0.5)
    table = inspect(TEXT, target=names[0], draft=names[1])
    for name, reading in zip(names, (table.target, table.draft), strict=True):
        ids, logits = logits_of(name, TEXT)
        losses = torch.nn.functional.cross_entropy(logits[:-1], ids[1:], reduction="none")
        assert "".join(row.token for row in reading.rows) == TEXT
        assert [row.p for row in reading.rows] == pytest.approx(
            logits.softmax(-1).amax(-1).tolist(), abs=1e-4
        )
        assert [row.loss for row in reading.rows] == pytest.approx([*losses.tolist(), None], abs=1e-3)
        assert [row.agrees for row in reading.rows] == [*(logits[:-1].argmax(-1) == ids[1:]).tolist(), None]
        assert reading.stepwise_agrees
        assert reading.stepwise_difference < 1e-3


def test_one_token_is_a_table_of_one_row(tiny):
    [row] = inspect("t", target=tiny()).target.rows
    assert (row.token, row.loss) == ("t", None)


def test_a_chat_template_is_not_applied(tiny):
    assert "".join(row.token for row in inspect(TEXT, target=tiny(chat=True)).target.rows) == TEXT


def test_a_draft_with_other_tokens_is_left_out(tiny):
    assert inspect(TEXT, target=tiny(), draft=tiny(style="shuffled")).draft is None


def test_an_edit_moves_no_earlier_row(tiny):
    edit = result(edit_job, tiny(), "1 2 3 4", "1 2 9 4 5")
    changed = [row.token for row in edit.after.target.rows].index("9")
    assert len(edit.moved) == len(edit.after.target.rows)
    assert max(edit.moved[:changed]) < 1e-4
    assert min(edit.moved[changed : changed + 3]) > 1e-2
    assert edit.moved[-1] is None


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("the tea into a cup", "the ink into a cup", [0, 1, 2, 3, 4]),
        ("the tea into a cup", "the lemon ade into a cup", [0, None, None, 2, 3, 4]),
        ("the lemon ade into a cup", "the tea into a cup", [0, None, 3, 4, 5]),
        ("a hot cup", "a cup", [0, 2]),
        ("a b c", "a x a b c", [0, None, None, 1, 2]),
    ],
)
def test_a_row_is_compared_with_the_one_for_the_same_word(before, after, expected):
    def rows(text):
        return [Row(token=word, predicted="", p=1, agrees=None, loss=None) for word in text.split()]

    assert counterparts(rows(before), rows(after)) == expected


def test_rows_after_a_longer_word_move_against_their_counterparts(tiny):
    edit = result(edit_job, tiny(), "1.2", "1789.2")
    (_, old), (_, new) = logits_of(tiny(), "1.2"), logits_of(tiny(), "1789.2")
    assert edit.counterparts == [0, None, None, None, 1, 2]
    assert edit.moved[-2:] == pytest.approx((old[-2:] - new[-2:]).abs().amax(-1).tolist(), abs=1e-3)


@pytest.mark.parametrize(("text", "guess"), [("1 2", "  3 4"), ("1  2 ", " 3  4 "), ("1 2\xa0", "3\xa04")])
def test_a_guess_is_joined_with_single_spaces(tiny, text, guess):
    check = result(guess_job, tiny(), text, guess)
    assert (check.context, check.guess) == ("1 2", " 3 4")


@pytest.mark.real
def test_a_guess_is_joined_as_the_reader_meant():
    for text, typed, joined, least in [
        ('She said, "', "I'm not sure", "I'm not sure", 4),
        ("It was a well-", "known fact that", "known fact that", 3),
        ("He turned to me and said,", '"I am', ' "I am', 2),
        ("If you have any questions,", "banana split", " banana split", 0),
        ("It was unbeliev", "able", "able", 0),
        ("It was a well- ", "known", " known", 0),
    ]:
        check = result(guess_job, "openai-community/gpt2", text, typed)
        assert check.guess == joined
        assert check.accepted >= least, text


@pytest.mark.parametrize(
    ("job", "prompt", "other", "words"),
    [
        (table_job, " ", "", "There is no text"),
        (table_job, "1" * 9, "", "9 tokens, and at most 8"),
        (edit_job, "12", "", "There is no text"),
        (guess_job, "12", " ", "There is no guess"),
        (guess_job, "12", "." * 9, "The guess has 9 tokens"),
        (guess_job, "1" * 253, "....", "with its guess has 257 tokens"),
    ],
)
def test_bad_text_is_refused_by_name(tiny, job, prompt, other, words):
    with pytest.raises(DraftscopeError, match=words):
        result(job, tiny(), prompt, other, most_tokens=8)


def test_an_encoder_decoder_is_refused(tiny):
    with pytest.raises(DraftscopeError, match="decoder-only"):
        inspect(TEXT, target=tiny("t5"))


def test_the_command_prints_a_row_for_each_token_as_text(cli, tiny):
    status, out, _ = cli("inspect", "--target", tiny(), "--draft", tiny(), "--prompt", "7\x1b[2J")
    assert status == 0
    assert all(words in out for words in ("target predicts", "draft predicts", "\\x1b", "token by token"))
    assert "\x1b[2J" not in out
    assert "no prompt" in cli("inspect")[2]


@pytest.mark.real
def test_gpt2_gives_the_recorded_table_and_cuts():
    lesson = sources().lesson
    table, recorded = inspect(lesson.tables[0].text), lesson.tables[0]
    for live, kept in ((table.target, recorded.target), (table.draft, recorded.draft)):
        assert [row.predicted for row in live.rows] == [row.predicted for row in kept.rows]
    for check in lesson.guesses:
        live = result(guess_job, check.model.name, f"{check.context} ", check.guess.strip())
        ids, logits = logits_of(check.model.name, check.context + check.guess)
        agrees = (logits[:-1].argmax(-1) == ids[1:]).tolist()[1 - len(check.rows) :]
        assert (live.guess, live.accepted) == (check.guess, check.accepted)
        assert live.accepted == [*agrees, False].index(False)


@pytest.mark.parametrize(
    ("allowed", "chosen"),
    [("smollm2 gpt2", "gpt2"), ("qwen2.5-7b smollm2", "smollm2"), ("qwen2.5-7b", "qwen2.5-7b")],
)
def test_a_host_runs_the_smallest_pair_that_it_allows(monkeypatch, allowed, chosen):
    monkeypatch.setenv("DRAFTSCOPE_PAIRS", allowed)
    policy = policy_for("0.0.0.0")
    _, asked = exercise_request(
        {"job": "table", "text": "a", "target": "someone/else", "most_tokens": 999}, policy
    )
    assert live_pair(policy).name == chosen
    assert (asked.target, asked.most_tokens) == (policy.pairs[chosen].target, 24)


def test_a_hosts_limits_hold(monkeypatch):
    monkeypatch.setenv("DRAFTSCOPE_MAX_PROMPT_CHARS", "10")
    monkeypatch.setenv("DRAFTSCOPE_MAX_DRAFT_LENGTH", "3")
    policy = policy_for("0.0.0.0")
    assert exercise_request({"job": "guess", "text": "a", "other": "b"}, policy)[1].most_tokens == 3
    for field in ("text", "other"):
        with pytest.raises(DraftscopeError, match="allows 10 characters"):
            exercise_request({"job": "edit", "text": "a", field: "b" * 11}, policy)


@pytest.mark.parametrize(
    "sent", [{}, {"job": ["table"]}, {"job": "table", "text": 7}, {"job": "table", "text": "a" * 501}]
)
def test_a_malformed_exercise_is_refused(sent):
    with pytest.raises(DraftscopeError):
        exercise_request(sent, policy_for("127.0.0.1"))
