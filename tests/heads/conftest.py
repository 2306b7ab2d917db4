import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import tokenizers
import transformers
from safetensors.torch import load_file

FIXTURES = Path(__file__).parents[1] / "fixtures" / "heads"
CASES = sorted(file.parent.name for file in FIXTURES.glob("*/reference.json"))


def words(ids):
    """The text that the fixtures' tokenizer turns into these ids."""
    return "".join(chr(32 + token) for token in ids)


def _tokenizer():
    core = tokenizers.Tokenizer(tokenizers.models.BPE({words([token]): token for token in range(96)}, []))
    core.decoder = tokenizers.decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core)


@pytest.fixture(scope="session")
def case(tmp_path_factory):
    """case(name) is a head, its target with a tokenizer of one character a token, and the reference."""
    root = tmp_path_factory.mktemp("targets")

    def made(name):
        about = json.loads((FIXTURES / name / "reference.json").read_text())
        target, head = root / about["target"], FIXTURES / name / "head"
        if not target.exists():
            shutil.copytree(FIXTURES / "targets" / about["target"], target)
            _tokenizer().save_pretrained(target)
            (target / "generation_config.json").write_text('{"eos_token_id": null}')
        return SimpleNamespace(
            target=str(target),
            draft=str(head) if head.exists() else "mtp",
            ids=about["ids"],
            lengths=about["lengths"],
            numbers=load_file(FIXTURES / name / "reference.safetensors"),
        )

    return made
