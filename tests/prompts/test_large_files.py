"""Samples, and files that are larger than a block or than the memory."""

import gzip
import json
import os
import random
import subprocess
import sys
import threading
import tracemalloc

import pytest

from app import DraftscopeError
from app.prompts.files import prompts_in, read_prompts
from app.prompts.sampling import Sample

ROWS, FILLER = 2000, "é" + " word" * 3000  # 30 MB


def write(file, texts):
    rows = [{"prompt": text} for text in texts]
    if file.suffix == ".parquet":
        from pyarrow import Table, parquet

        parquet.write_table(Table.from_pylist(rows), file)
        return
    text = {
        ".txt": lambda: "\n".join(texts),
        ".csv": lambda: "id,prompt\n" + "\n".join(f"1,{text}" for text in texts),
        ".json": lambda: json.dumps(rows),
        ".jsonl": lambda: "\n".join(map(json.dumps, rows)) + '\n{"prompt": "cut o',
    }[file.suffixes[0]]().encode()
    file.write_bytes(gzip.compress(text, 1) if file.suffix == ".gz" else text)


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.json", "a.jsonl.gz", "a.parquet"])
def test_a_sample_takes_less_memory_than_its_file(tmp_path, name):
    write(tmp_path / name, [f"{number} {FILLER}" for number in range(ROWS)])
    write(tmp_path / f"first-{name}", [FILLER])
    read_prompts(tmp_path / f"first-{name}")  # loads what is loaded only once
    tracemalloc.start()
    try:
        found = read_prompts(tmp_path / name, Sample(20, seed=3))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    drawn = sorted(random.Random(3).sample(range(ROWS), 20))
    assert [prompt.text for prompt in found.items] == [f"{number} {FILLER}" for number in drawn]
    assert found.notes[-1] == "These prompts are a random sample of 20 from 2,000."
    assert peak < 28e6, peak


def test_a_sample_is_drawn_from_the_usable_rows():
    text = "id,prompt\n" + "".join(f"1,{number}\n2,\n" for number in range(9))
    found = prompts_in(text, "box", Sample(4))
    assert [int(prompt.text) for prompt in found.items] == sorted(random.Random(0).sample(range(9), 4))
    assert found.notes[0] == "An empty prompt was left out: 9 rows, from line 3."
    assert prompts_in(text, "box", Sample(9)) == prompts_in(text, "box")


def test_a_sample_can_come_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["a\nb\nc"], daemon=True).start()
    assert read_prompts(pipe, Sample(2)) == prompts_in("a\nb\nc", "pipe", Sample(2))


@pytest.mark.parametrize("indent", [None, 1])
def test_json_reads_the_same_wherever_a_block_ends(tmp_path, indent):
    row = {"prompt": "é😀\n", "temperature": 1.5e-1, "stream": False}
    tail = json.dumps([row, 12345.5], indent=indent)[1:]
    for shift in range(0, len(tail) + 20, 3):
        (tmp_path / "a.json").write_text(f'["{"a" * (2**18 - shift)}",{tail}')
        _, second, third = read_prompts(tmp_path / "a.json").items
        assert (second.text, second.settings, third.text) == ("é😀\n", {"temperature": 0.15}, "12345.5")


def test_an_error_far_into_a_list_has_its_line_and_column(tmp_path):
    (tmp_path / "a.json").write_text("[\n" + f'"{FILLER}",\n' * 50 + '  "a" "b"]')
    with pytest.raises(DraftscopeError, match="line 52, column 7"):
        read_prompts(tmp_path / "a.json")


@pytest.mark.skipif(sys.platform != "linux", reason="macOS does not enforce the limit")
def test_gzip_under_a_memory_limit(tmp_path):
    write(tmp_path / "small.jsonl.gz", ["Hi"])
    (tmp_path / "large.txt.gz").write_bytes(gzip.compress(b"a" * 10**7) * 30)
    program = """
import resource, psutil
from app.prompts.files import read_prompts
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + 200 * 2**20] * 2)
print(read_prompts(input()).items[0].text)
read_prompts(input())
"""
    names = f"{tmp_path / 'small.jsonl.gz'}\n{tmp_path / 'large.txt.gz'}\n"
    ended = subprocess.run([sys.executable, "-c", program], input=names, capture_output=True, text=True)
    assert ended.stdout == "Hi\n"
    assert "DraftscopeError: large.txt.gz does not fit in memory" in ended.stderr
