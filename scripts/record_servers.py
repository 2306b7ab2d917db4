"""Remakes the replies that the stand-ins for vLLM and SGLang play, from those releases' own classes.

    pip install --no-deps --target SOURCES vllm==0.35.0 sglang==1.0.1
    python scripts/record_servers.py SOURCES

Run it where vLLM's own requirements are installed. It needs no GPU, and starts neither engine.
Tokens are bytes here, and 256 is the end token.
"""

import ast
import codecs
import json
import sys
from importlib.metadata import version
from itertools import accumulate
from pathlib import Path
from runpy import run_path
from types import ModuleType
from typing import Any

SOURCES = Path(sys.argv[1])
sys.path.insert(0, str(SOURCES))

END = 256
OUTPUT = [*"ab 你好 cde".encode(), END]
# (drafted, accepted) for each pass after the prefill. The end token cuts the last one short.
STEPS = [(3, 3), (3, 0), (3, 1), (3, 2), (3, 0), (3, 3)]


def deltas() -> list[tuple[list[int], str]]:
    ends = list(accumulate((accepted + 1 for _, accepted in STEPS), initial=1))
    decoder = codecs.getincrementaldecoder("utf-8")()
    groups = [OUTPUT[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    return [(ids, decoder.decode(bytes(token for token in ids if token != END))) for ids in groups]


def dumped(model: Any, **options: bool) -> dict[str, Any]:
    return json.loads(model.model_dump_json(**options))


def vllm() -> dict[str, Any]:
    from vllm.entrypoints.generate.base.protocol import PerRequestMetrics, SpeculativeDecodingMetrics
    from vllm.entrypoints.openai.completion import protocol as completion
    from vllm.entrypoints.serve.engine.protocol import ModelCard, ModelList, UsageInfo
    from vllm.entrypoints.serve.tokenize import protocol as tokenize
    from vllm.v1.metrics.stats import RequestSpecDecodeMetrics

    def event(**fields: Any) -> Any:
        return completion.CompletionStreamResponse(id="cmpl-1", created=0, model="org/bytes", **fields)

    def last_event(level: str) -> dict[str, Any]:
        counted = RequestSpecDecodeMetrics.new(3)
        for drafted, accepted in STEPS:
            counted.observe(drafted, accepted, drafted, detailed=level == "detailed")
        metrics = PerRequestMetrics(speculative_decoding=SpeculativeDecodingMetrics(**counted.to_dict()))
        usage = UsageInfo(completion_tokens=len(OUTPUT))
        return dumped(
            event(choices=[], usage=usage, metrics=None if level == "none" else metrics), exclude_none=True
        )

    choices = [
        completion.CompletionResponseStreamChoice(
            index=0, text=text, token_ids=ids, finish_reason="stop" if END in ids else None, stop_reason=None
        )
        for ids, text in deltas()
    ]
    return {
        "fields": {
            "/v1/completions": sorted(completion.CompletionRequest.model_fields),
            "/tokenize": sorted(
                {*tokenize.TokenizeChatRequest.model_fields, *tokenize.TokenizeCompletionRequest.model_fields}
            ),
            "/detokenize": sorted(tokenize.DetokenizeRequest.model_fields),
        },
        "/v1/models": dumped(ModelList(data=[ModelCard(id="org/bytes", created=0)])),
        "/tokenize": dumped(tokenize.TokenizeResponse(count=0, max_model_len=512, tokens=[])),
        "/detokenize": dumped(tokenize.DetokenizeResponse(prompt="")),
        "events": [dumped(event(choices=[choice]), exclude_unset=True) for choice in choices],
        "last": {level: last_event(level) for level in ("none", "summary", "detailed")},
    }


def sglang() -> dict[str, Any]:
    # Importing the package would load its CUDA kernels, so only the modules that are needed are run.
    for name in ("sglang", "sglang.srt"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(SOURCES.joinpath(*name.split(".")))]
    from sglang.srt.entrypoints.openai import protocol

    runtime = SOURCES / "sglang" / "srt"
    populate = run_path(str(runtime / "speculative" / "spec_decoding_metrics.py"))["populate_spec_info"]
    populate.__globals__["ragged_verify_cap_accept"] = lambda: False
    accepted, counts = [accepted for _, accepted in STEPS], {}
    populate(
        counts,
        num_draft_tokens=4,
        completion_tokens=len(OUTPUT),
        verify_ct=len(STEPS),
        num_correct_drafts=sum(accepted),
        num_cap_tokens=None,
        num_block_accept_tokens=None,
        correct_drafts_histogram=[accepted.count(n) for n in range(4)],
        cap_lens_histogram=None,
    )
    return {
        "fields": {
            "/generate": declared(runtime / "managers" / "io_struct.py", "GenerateReqInput"),
            "sampling_params": declared(runtime / "sampling" / "sampling_params.py", "SamplingParams"),
            "/tokenize": sorted(protocol.TokenizeRequest.model_fields),
            "/detokenize": sorted(protocol.DetokenizeRequest.model_fields),
        },
        "/v1/models": dumped(protocol.ModelList(data=[protocol.ModelCard(id="org/bytes", created=0)])),
        "/tokenize": dumped(protocol.TokenizeResponse(count=0, max_model_len=512, tokens=[])),
        "/detokenize": dumped(protocol.DetokenizeResponse(text=[])),
        "deltas": deltas(),  # /generate has no response model: its events are plain dictionaries
        "counts": counts,
    }


def declared(file: Path, name: str) -> list[str]:
    """The fields of a class whose module cannot be imported without a GPU."""
    [found] = [one for one in ast.parse(file.read_text()).body if getattr(one, "name", None) == name]
    return sorted(ast.unparse(line.target) for line in found.body if isinstance(line, ast.AnnAssign))


if __name__ == "__main__":
    for engine in (vllm, sglang):
        replies = {"version": version(engine.__name__), **engine()}
        file = Path(__file__).parents[1] / "tests" / "fixtures" / f"{engine.__name__}.json"
        file.write_text(json.dumps(replies) + "\n")
