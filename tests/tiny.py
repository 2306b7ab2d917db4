"""Tiny random checkpoints of real architectures, saved as a user's folder would be."""

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

_CORPUS = ["the cat sat on the mat and then the other cat sat there", "def f(x):\n    return x  # 你好"] * 3
_TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}reply:"
SIZE = 290

_SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.25,  # large enough that the text depends on its context
}
_GROUPED = _SHAPE | {"num_key_value_heads": 1}
ARCHITECTURES = {
    "llama": _GROUPED,
    "qwen2": _GROUPED,
    "mistral": _GROUPED | {"sliding_window": 6},
    "gemma2": _GROUPED | {"sliding_window": 6, "head_dim": 16, "tie_word_embeddings": False},
    "gemma3_text": _GROUPED | {"sliding_window": 6, "head_dim": 16, "tie_word_embeddings": False},
    "gpt_neox": _SHAPE,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 1024, "initializer_range": 0.25},
    "t5": {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2, "initializer_factor": 3.0},
}


def tokenizer(style="bytes", *, chat=False, adds_bos=False):
    """ "bytes" is GPT-2's kind, "shuffled" the same with other merges, and "pieces" SentencePiece's kind."""
    specials = ["<s>", "</s>"]
    if style == "pieces":
        names = [
            *specials,
            *(f"<0x{byte:02X}>" for byte in range(256)),
            *"▁thecas",
            "th",
            "the",
            "▁the",
            "▁▁",
        ]
        merges = [("t", "h"), ("th", "e"), ("▁", "the"), ("▁", "▁")]
        core = tokenizers.Tokenizer(
            models.BPE({n: i for i, n in enumerate(names)}, merges, byte_fallback=True)
        )
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        steps = [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
        core.decoder = decoders.Sequence(steps)
    else:
        core = tokenizers.Tokenizer(models.BPE())
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(vocab_size=280, special_tokens=specials, initial_alphabet=alphabet)
        core.train_from_iterator(
            [text[::-1] for text in _CORPUS] if style == "shuffled" else _CORPUS, trainer
        )
    if adds_bos:
        core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    made = transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    made.chat_template = _TEMPLATE if chat else None
    return made


def save(folder, kind="llama", *, noise=0.0, words=None, dtype=torch.float32, **config):
    """Equal arguments give equal weights. `noise` disturbs them, which makes a partly right draft."""
    fields = {"vocab_size": SIZE, "bos_token_id": 0, "eos_token_id": None, "pad_token_id": None}
    if kind == "t5":
        fields |= {"decoder_start_token_id": 0, "pad_token_id": 0}
    torch.manual_seed(0)
    settings = transformers.AutoConfig.for_model(kind, **fields | ARCHITECTURES.get(kind, {}) | config)
    model = _auto(settings).from_config(settings)
    with torch.no_grad():
        for weight in model.parameters():
            if noise and weight.dim() > 1:
                weight += noise * weight.std() * torch.randn_like(weight)
    model.to(dtype).save_pretrained(folder)
    (words or tokenizer()).save_pretrained(folder)
    return str(folder)


def reference(name):
    """transformers' own model, in float32."""
    return (
        _auto(transformers.AutoConfig.from_pretrained(name)).from_pretrained(name, dtype=torch.float32).eval()
    )


def generated(model, prompt_ids, tokens, **options):
    """What `generate` writes, greedily and without the checkpoint's own penalties."""
    ids = torch.tensor([prompt_ids])
    options = {"repetition_penalty": 1.0, "attention_mask": torch.ones_like(ids)} | options
    made = model.generate(ids, max_new_tokens=tokens, do_sample=False, **options)[0].tolist()
    return made[1:] if model.config.is_encoder_decoder else made[len(prompt_ids) :]


def _auto(config):
    return (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
