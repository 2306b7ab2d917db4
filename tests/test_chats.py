"""Chats with tools, template options and their own settings, through every command."""

import json
from dataclasses import replace

import pytest

import app
from app.explore.terminal import coloured_text
from app.runs.requests import request_for
from app.web.policy import policy_for

from . import tiny as made
from .samples import CALL, CHAT, TRACE

TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}"
    "{% for m in messages %}{{ m.role }}:{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function.name }}({{ call.function.arguments.id }}){% endfor %}"
    "</s>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% if enable_thinking is false %}-{% endif %}{% endif %}"
)
RENDERED = "find;user:Where?</s>\nassistant:find(A-2)</s>\ntool:Leeds</s>\nassistant:"


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    words = made.tokenizer()
    words.chat_template = TEMPLATE
    return made.save(tmp_path_factory.mktemp("tools"), words=words, eos_token_id=1)


def prompt_read(trace):
    return "".join(trace.labels[token] for token in trace.prompt_ids)


def test_a_chat_file_and_the_new_flags_reach_the_run(target, cli, tmp_path):
    file, out = tmp_path / "chat.json", tmp_path / "out.json"
    file.write_text(json.dumps(CHAT | {"max_tokens": 3}, indent=2))
    flags = ["--target", target, "--draft", "lookup", "--prompt-file", file, "--out", out, "--min-p", 0.1]
    flags += ["--template-option", "enable_thinking=false", "--stop", "zq", "--stop", "\n\n"]
    status, said, _ = cli("run", *flags, "--presence-penalty", 0.5, "--no-baseline")
    trace = app.load(out)
    assert (status, prompt_read(trace), trace.prompt, len(trace.output_ids)) == (
        0,
        f"{RENDERED}-",
        "Leeds",
        3,
    )
    assert trace.chat.template_options == {"enable_thinking": False, "tools": CHAT["tools"]}
    assert (trace.settings.stop, trace.settings.min_p, trace.settings.presence_penalty) == (
        ("zq", "\n\n"),
        0.1,
        0.5,
    )
    assert trace.warnings == ["The chat's own settings apply: max new tokens 3."]
    assert "Read as a chat of 3 messages and 1 tool." in said
    assert '"zq", "\\n\\n"' in " ".join(said.split())

    status, said, _ = cli("compare", *flags, "--vary", "max-new-tokens=1,2")
    traces = [column.trace for column in app.load(out).columns]
    assert [(prompt_read(one), len(one.output_ids)) for one in traces] == [
        (f"{RENDERED}-", n) for n in (1, 2)
    ]
    assert (status, said.count("Read as a chat")) == (0, 1)


def test_what_the_template_leaves_out_is_named(tiny):
    asked = {"target": tiny(chat=True), "draft": "none", "max_new_tokens": 1, "baseline": False}
    notes = app.run(CHAT, template_options={"enable_thinking": False}, **asked).warnings
    words = ["has tools", "history has tool calls", "enable_thinking has no effect"]
    assert [word in note for word, note in zip(words, notes, strict=True)] == [True] * 3


def test_a_hosts_limits_hold_for_the_whole_chat():
    policy = replace(policy_for("127.0.0.1"), prompt_characters=1000, new_tokens=100)
    models = {"target": "a/b", "draft": "lookup"}
    policy.check(request_for(CHAT, {}, **models))
    history = [{"role": "system", "content": "x" * 1000}, *CHAT["messages"]]
    for more in ({"messages": history}, {"tools": ["x" * 1000]}, {"stop": "x" * 1001}, {"max_tokens": 101}):
        with pytest.raises(app.DraftscopeError, match="This server allows"):
            policy.check(request_for(CHAT | more, {}, **models))


def test_a_rows_own_settings_give_the_rounds_of_its_real_run(tiny, tmp_path):
    asked = {"target": tiny(), "max_new_tokens": 12}
    text = app.run("the cat", **asked, draft="none", baseline=False).text
    stop = next(character for character in text[3:] if character.isascii())
    rows = [
        {"prompt": "the cat", "stop": [stop, "secret"]},
        {"prompt": "sat", "max_tokens": 20, "presence_penalty": -2},
    ]
    report = app.tune(rows, **asked, drafts=tiny(noise=0.1), stop="private", checks=0)
    for row, swept in zip(rows, report.prompts, strict=True):
        real = app.run(row, **asked, draft=tiny(noise=0.1), draft_length=3, baseline=False)
        assert (swept.output_tokens, swept.tallies[tiny(noise=0.1)]["3"].rounds) == (
            len(real.output_ids),
            len(real.rounds),
        )
    assert report.prompts[0].output_tokens < 12 < report.prompts[1].output_tokens
    assert report.results[0].rounds_exact
    report.save(tmp_path / "report.json", prompt_text=False)
    saved = (tmp_path / "report.json").read_text()
    assert ("secret" in saved, "private" in saved) == (False, False)
    assert app.load(tmp_path / "report.json").prompts[1].settings == {
        "max_new_tokens": 20,
        "presence_penalty": -2,
    }

    sampled = app.tune([{"prompt": "sat", "temperature": 1}], **asked, drafts="lookup", checks=0)
    assert not sampled.results[0].rounds_exact


@pytest.mark.parametrize("options", [{}, {"enable_thinking": False}])
def test_a_logged_tool_call_is_replayed_as_the_template_writes_it(tmp_path, options):
    words = made.tokenizer()
    words.chat_template = TEMPLATE
    target = made.save(
        tmp_path, words=words, eos_token_id=1, initializer_range=0.001
    )  # it could write anything
    rows = [CHAT | {"messages": CHAT["messages"][:2]}, {"prompt": "a", "response": "one. two", "stop": "."}]
    report = app.tune(rows, target=target, drafts="lookup", template_options=options, checks=0)
    traces = [report.trace(index) for index in (0, 1)]
    outputs = ["".join(trace.labels[token] for token in trace.output_ids) for trace in traces]
    assert (outputs, [one.logged for one in report.prompts]) == (["find(A-2)</s>", "one."], [True, True])


def test_a_tool_call_that_the_template_cannot_write_is_named(tiny):
    row = {"prompt": "Where?", "response": {"choices": [{"message": CALL}]}}
    report = app.tune([row], target=tiny(chat=True), drafts="lookup", max_new_tokens=2, checks=0)
    assert not report.prompts[0].logged
    assert any("tool call was not replayed" in note for note in report.advice.notes)


def test_a_marker_between_channels_shows_in_the_terminal():
    trace = app.load(TRACE)
    tokens = {"emitted_ids": [1, 2, 3, 4, 5], "pieces": ["think", "", "final", "", "é"]}
    trace.rounds = [trace.rounds[0].model_copy(update=tokens | {"draft_ids": [1, 2, 3, 4], "accepted": 4})]
    trace.labels |= {2: "<|channel|>", 4: "<0xC3>"}
    assert coloured_text(trace).plain == "think<|channel|>finalé"
