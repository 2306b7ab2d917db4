"""Several texts in one pass, and texts that start from another's cache, against uncached transformers."""

import copy
import random

import pytest
import torch

from app.engine.protocols import PassInput, Proposal
from app.kernels.choice import choose_kernel
from app.kernels.cuda.graphs import GraphDecoder
from app.kernels.modules import stock_decoder
from app.trace.tree import ancestors

from ..tables import empty_cache
from .test_cpu import DYNAMIC, MIXED, VOCABULARY, some_ids, tiny
from .test_graphs import Recorder, needs_cuda
from .test_trees import uncached

KERNELS = {
    "compiled": lambda model: choose_kernel(model).decoder,
    "stock": stock_decoder,
    "graphs": lambda model: GraphDecoder(model, lambda device: Recorder()),
}
SOFTCAPPED = {**MIXED, "attn_implementation": "eager"}


def assert_batches_follow(decoder, model, lengths=(1, 9, 70, 4, 30), tolerance=5e-4):
    """Each text has its own length, and in each pass a chain, a tree or no guess. One leaves after each."""
    choices, reference = random.Random(2), uncached(model)
    texts = [some_ids(length, seed) for seed, length in enumerate(lengths)]
    caches = [decoder.new_cache() for _ in texts]
    for cache, text in zip(caches, texts, strict=True):
        cache.batched = True
        cache.reset(text, max_length=len(text) + 70, max_draft=0)
        decoder.prefill(cache, text[:-1], [1])
    while texts:
        inputs = []
        for cache, text in zip(caches, texts, strict=True):
            ids = choices.sample(range(VOCABULARY), choices.choice([0, 3, 12, 20] if len(texts) > 3 else [2]))
            parents = choices.choice([None, [choices.randrange(-1, n) for n in range(len(ids))]])
            inputs.append(PassInput(cache, text[-1:], Proposal(ids, parents=parents), [1]))
        for asked, text, output in zip(inputs, texts, decoder.forward_batch(inputs), strict=True):
            paths = [[], *([*above, n] for n, above in enumerate(ancestors(asked.proposal.follows)))]
            row = choices.randrange(len(paths))
            text += [asked.proposal.ids[n] for n in paths[row]]
            logits, state = reference(text)
            torch.testing.assert_close(output.logits[row], logits, atol=tolerance, rtol=tolerance)
            asked.cache.commit(paths[row])
            assert asked.cache.ids == text and len(asked.cache.states) == len(text)
            torch.testing.assert_close(asked.cache.states[-1].float(), state, atol=tolerance, rtol=tolerance)
            text.append(choices.randrange(VOCABULARY))
        del texts[0], caches[0]


@pytest.mark.parametrize(
    ("kernel", "kind", "changes"),
    [
        ("compiled", "llama", {}),
        ("compiled", "mistral", {"sliding_window": 6}),
        ("compiled", "gpt2", {}),
        ("stock", "qwen2", {"use_sliding_window": True, **MIXED}),
        ("stock", "gemma2", SOFTCAPPED),
        ("stock", "mixtral", {"num_local_experts": 2}),
        ("graphs", "llama", {}),
        ("graphs", "gemma2", SOFTCAPPED),
    ],
)
def test_each_text_in_a_batch_gets_the_logits_that_it_has_alone(kernel, kind, changes):
    model = tiny(kind, **changes)
    decoder = KERNELS[kernel](copy.deepcopy(model))
    assert decoder.batch_obstacle() == ""
    assert_batches_follow(decoder, model)
    assert decoder.fallback is None


@pytest.mark.cuda
@needs_cuda
def test_batches_and_prefixes_on_a_gpu():
    model = tiny("llama").cuda()
    decoder = GraphDecoder(model)
    assert decoder.batch_obstacle() == ""
    assert_batches_follow(decoder, model, tolerance=5e-3)
    assert_starts_from_prefixes(decoder, model, tolerance=5e-3)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_batch_reads_the_weights_once(kernel):
    model, calls = tiny("gpt2"), []
    decoder = KERNELS[kernel](model)
    decoder.batch_obstacle()
    inputs = [PassInput(empty_cache(decoder, 9, max_draft=0), some_ids(n)) for n in (1, 2, 3)]
    model.transformer.h[0].mlp.register_forward_hook(lambda _, given, __: calls.append(given[0].shape[1]))
    decoder.forward_batch(inputs)
    assert calls == [6]


def test_on_the_compiled_kernel_a_batch_changes_no_bit():
    decoder = choose_kernel(tiny("llama", torch.bfloat16)).decoder
    texts = [some_ids(length, length) for length in (3, 50, 1, 17)]
    together = decoder.forward_batch(
        [PassInput(empty_cache(decoder, 60), [], Proposal(ids)) for ids in texts]
    )
    assert all(
        torch.equal(one.logits, decoder.logits_of(ids)) for one, ids in zip(together, texts, strict=True)
    )


@pytest.mark.parametrize(
    ("kind", "changes", "cause"),
    [
        ("llama", {"rope_parameters": DYNAMIC}, "rotation changes"),
        ("bloom", {}, "takes no positions"),
        ("mamba", {}, "recurrent"),
    ],
)
def test_a_decoder_that_cannot_batch_says_why_and_takes_the_texts_in_turn(kind, changes, cause):
    decoder = stock_decoder(tiny(kind, **changes))
    texts = [some_ids(length) for length in (3, 5)]
    outputs = decoder.forward_batch([PassInput(empty_cache(decoder, 9, ids), ids) for ids in texts])
    assert cause in decoder.batch_obstacle()
    for output, ids in zip(outputs, texts, strict=True):
        torch.testing.assert_close(output.logits, decoder.logits_of(ids)[-1:])


def test_a_model_that_mixes_its_texts_is_found_out_by_the_trial():
    model = tiny("llama")
    model.model.layers[0].register_forward_hook(lambda _, __, out: out + (out.shape[1] > 3) * out.mean(1))
    assert "other logits" in stock_decoder(model).batch_obstacle()


def assert_starts_from_prefixes(decoder, model, tolerance=5e-4):
    """From another cache, which must stay as it was, and from its own, with and without growing."""
    text, reference = some_ids(90), uncached(model)
    first = empty_cache(decoder, 100, max_draft=0)
    decoder.prefill(first, text, [1])
    for cache, length, room in ((decoder.new_cache(), 70, 80), (first, 89, 100), (first, 5, 600)):
        prefix = first.prefix(length)
        cache.reset(text, max_length=room, max_draft=0)
        cache.start_from(prefix)
        logits = decoder.forward(cache, [7, 8], hidden_layers=[1]).logits[0]
        expected = reference([*text[:length], 7, 8])[0]
        torch.testing.assert_close(logits, expected, atol=tolerance, rtol=tolerance)
        assert cache.shared_with(text, [1]) == length and cache.shared_with(text, [2]) == 0


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_text_starts_from_a_prefix_under_a_sliding_window(kernel):
    model = tiny("mistral", sliding_window=6)
    assert_starts_from_prefixes(KERNELS[kernel](copy.deepcopy(model)), model)


def test_a_cache_whose_pass_broke_off_lends_nothing():
    model = tiny("llama")
    decoder = stock_decoder(model)
    cache = empty_cache(decoder, 9)
    decoder.prefill(cache, [1, 2, 3])
    model.model.layers[1].register_forward_pre_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        decoder.forward(cache, [4])
    assert cache.shared_with([1, 2, 3]) == 0
