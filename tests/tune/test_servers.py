"""A prompt file against servers."""

import shlex
import subprocess
import sys
import time

import pytest

import app
from app.tune.records import Skipped
from app.tune.server_advice import concluded_servers
from app.tune.server_records import Burst, Wave
from app.tune.server_view import server_report_view
from scripts.make_gguf import make_gguf

from ..browsing import ROOT
from ..servers.real import LARGE, SMALL, llama_server, needs_llama_server
from ..servers.stand_ins import END, Llama, Sglang, Vllm
from .test_report import DRAFT, FIXTURE, priced

OUTPUT = [*b"abcdefghijklmnopqrstu", END]
PROMPTS = [{"prompt": f"private {n}", "category": "ab"[n % 2]} for n in range(4)]


@pytest.fixture
def servers():
    """Three tokens a round of 20 ms, against one in 10 ms."""
    with Llama([(3, 2)] * 7, OUTPUT, 20) as drafting, Llama([], OUTPUT, 10) as alone:
        yield drafting, alone


def sweep(servers, **options):
    return app.tune(PROMPTS, server=[one.url for one in servers], **options)


def test_the_speedup_and_the_prices_are_the_servers_own(servers, tmp_path):
    report = sweep(servers, drafts=[DRAFT], out=tmp_path / "out.json")
    assert report.advice.headline == "Keep speculation on: 1.50× faster."
    assert [row.tokens_per_second for row in report.results] == pytest.approx([150, 100])
    assert "private" not in (tmp_path / "out.json").read_text()
    assert server_report_view(report)["tables"]["categories"]["rows"][0] == ["a", "2", "3.00 · 1.50×"]
    prices = app.prices(tmp_path / "out.json")
    assert (prices.step, prices.drafts[0].rounds) == (pytest.approx(0.01), pytest.approx({3: 0.02}))
    assert servers[0].url in app.load(FIXTURE, prices=prices).advice.detail
    traces = [app.run("a", server=one.url) for one in servers]
    assert app.prices(traces, draft=DRAFT).drafts[0].rounds == pytest.approx({3: 0.02})


def test_a_slowdown_other_text_and_a_missing_baseline_are_said_plainly(servers):
    servers[0].pass_ms, servers[0].output = 60, [*b"A", *OUTPUT[1:]]
    advice = sweep(servers).advice
    assert (advice.headline, advice.draft) == ("Turn speculation off: it runs at 0.50× the speed.", None)
    assert "On 4 prompts" in advice.notes[0]
    lone = sweep(servers[:1])
    assert "3.00 tokens a pass" in lone.advice.headline and "No speed-up measured" in lone.advice.headline
    with pytest.raises(app.DraftscopeError, match="speculation off"):
        app.prices(lone)
    assert sweep(servers[1:]).advice.headline == "Speculation is off."


@pytest.mark.parametrize("kind", [Vllm, Sglang])
def test_a_server_that_times_no_round_gives_its_counts(kind):
    with kind() as server:
        assert "tokens a pass" in sweep([server]).advice.headline


def test_concurrent_requests_really_overlap(servers):
    under_way, most = [], []

    def slowly(_):
        under_way.append(None)
        time.sleep(0.2 if len(most) > 4 else 0)
        most.append(len(under_way))
        under_way.pop()
        return servers[0].events()

    servers[0].routes["/completion"] = slowly
    report = sweep(servers, max_batch=3)
    assert [wave.requests for wave in report.waves] == [1] * 4 + [2] * 5 + [3] * 5
    assert max(most) == 3


@pytest.mark.parametrize(("overlap", "said"), [(2, "ends between 2 and 4"), (1, "say nothing of batching")])
def test_it_says_where_the_gain_ends_unless_the_requests_queued(servers, overlap, said):
    def wave(requests, seconds):
        bursts = [Burst(tokens=9, seconds=own, decoding_seconds=own * overlap) for own in (seconds, 1)]
        return Wave(requests=requests, bursts=bursts)

    waves = [wave(1, 0.6), wave(2, 0.8), wave(4, 1.1)]
    advice = concluded_servers(sweep(servers).model_copy(update={"waves": waves})).advice
    assert said in " ".join([advice.detail, *advice.notes])
    assert ("ends between" in advice.detail) == (overlap == 2)


def test_noisy_waves_do_not_end_the_gain(servers):
    def wave(requests, seconds):
        return Wave(
            requests=requests, bursts=[Burst(tokens=9, seconds=s, decoding_seconds=9) for s in (seconds, 1)]
        )

    waves = [wave(1, 0.6), wave(2, 0.5), wave(2, 1.5), wave(2, 1.0)]
    assert (
        "no longer clear"
        in concluded_servers(sweep(servers).model_copy(update={"waves": waves})).advice.detail
    )


def test_a_refused_prompt_is_skipped_and_a_failure_keeps_the_rest(servers, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DRAFTSCOPE_SERVER_KEY", "a-secret-of-some-length")
    replies = iter(
        [None, None, (400, {}, b'{"error": "too long"}'), None, (500, {}, b"a-secret-of-some-length")]
    )
    servers[0].routes["/completion"] = lambda _: next(replies) or servers[0].events()
    (file := tmp_path / "prompts.txt").write_text("one\ntwo\nthree\nfour\n")
    (out := tmp_path / "out.json").write_text("an earlier result")
    flags = [part for one in servers for part in ("--server", one.url)]
    status, said, error = cli("tune", *flags, "--prompts", file, "--out", out)
    kept = tmp_path / "out.unfinished.json"
    report = app.load(kept)
    assert (status, out.read_text(), [one.index for one in report.prompts]) == (
        2,
        "an earlier result",
        [0, 2],
    )
    assert [one.index for one in report.skipped] == [1] and isinstance(report.skipped[0], Skipped)
    assert "500" in error and "secret" not in said + error + kept.read_text()
    assert "unfinished" in cli("tune", "--open", kept)[1]


def test_models_and_servers_do_not_mix(servers, cli):
    assert "Leave out pair" in cli("tune", "--server", servers[0].url, "--pair", "gpt2")[2]
    assert "each once" in cli("tune", *["--server", servers[0].url] * 2)[2]


@pytest.mark.process
def test_it_needs_no_torch(servers):
    code = f"import app, sys; app.tune(['a'], server={servers[0].url!r}); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.real
@pytest.mark.process
@needs_llama_server
@pytest.mark.parametrize("draft_step", [0.2, 9], ids=["a draft model", "lookup"])
def test_the_pasted_command_starts_a_real_server_that_drafts(draft_step):
    report = priced([1.0] * 13, draft_step)
    _, _, _, *flags = shlex.split(report.engines[2].code.replace("\\\n", ""))
    flags = [make_gguf(SMALL) if flag.endswith(".gguf") else flag for flag in flags]
    length = int(flags[flags.index("--spec-draft-n-max") + 1] if draft_step < 1 else flags[-1])
    with llama_server(LARGE if draft_step < 1 else SMALL, *flags) as server:
        # Its lookup drafts no further than the match lies behind, so what repeats must be long.
        trace = app.run(
            "one two six ten red blue cat dog sun moon tree fish " * 6,
            server=server.url,
            raw=True,
            max_new_tokens=3 * length,
        )
    assert max(one.drafted for one in trace.rounds) == length


def test_one_prompt_gives_no_advice(servers):
    advice = app.tune(["a"], server=[one.url for one in servers]).advice
    assert (advice.headline, advice.draft) == ("1.50× on one prompt, which is too few to advise on.", None)


def test_without_text_nothing_that_a_server_quoted_is_saved(servers, tmp_path):
    replies = iter(
        [
            None,
            None,
            (400, {}, b'{"error": "too long: private 1"}'),
            None,
            (500, {}, b'{"error": "failed on private 3"}'),
        ]
    )
    servers[0].routes["/completion"] = lambda _: next(replies) or servers[0].events()
    options = {"documents": ["private"], "enable_thinking": False}
    with pytest.raises(app.DraftscopeError, match="private 3"):
        sweep(servers, out=tmp_path / "out.json", prompt_text=False, template_options=options)
    assert "private" not in (tmp_path / "out.json").read_text()
    assert app.load(tmp_path / "out.json").template_options == {"enable_thinking": False}


def test_a_faster_server_of_a_smaller_model_is_not_advised(servers):
    report = sweep(servers)
    for server, parameters in zip(report.servers, (135_000_000, 1_700_000_000), strict=True):
        server.model.parameters = parameters
    advice = concluded_servers(report).advice
    assert (advice.draft, "different models" in advice.headline) == (None, True)
