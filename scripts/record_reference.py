"""Stores what transformers' float32 `generate` writes for the tests' real pairs. It needs 8 GB.

python -m scripts.record_reference
"""

import json

from transformers import AutoTokenizer

from tests.engine.test_real_models import CASES, REFERENCE, TOKENS
from tests.tiny import generated, reference


def prompt_ids(target: str, prompt: str) -> list[int]:
    tokenizer = AutoTokenizer.from_pretrained(target)
    if tokenizer.chat_template is None:
        return tokenizer.encode(prompt)
    messages = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


if __name__ == "__main__":
    lines = []
    for target, prompt in dict.fromkeys((target, prompt) for target, _, prompt in CASES):
        ids = prompt_ids(target, prompt)
        output = generated(reference(target), ids, TOKENS)
        lines.append(json.dumps({"target": target, "prompt_ids": ids, "output_ids": output}))
    REFERENCE.write_text("[\n" + ",\n".join(lines) + "\n]\n")
