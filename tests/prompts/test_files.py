"""Prompt files as people have them."""

import json
import random

import pytest

from app import DraftscopeError
from app.prompts.files import prompts_in, read_prompts
from app.tune.sweep import prompts_of, template_options_in

TEXTS = ["Café, or tea; which?", 'Say "hi" – twice']
ROWS = [{"prompt": text, "category": "chat"} for text in TEXTS]
CSV = 'prompt,category\n"Café, or tea; which?",chat\n"Say ""hi"" – twice",chat\n'


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def user(text):
    return {"role": "user", "content": text}


FILES = {
    "plain.txt": "\n".join(TEXTS),
    "spaced.txt": f"\n{TEXTS[0]}  \n\n \n{TEXTS[1]}\n\n",
    "headed.txt": "Prompt\n" + "\n".join(TEXTS),
    "excel.txt": f"Prompt\tCategory\n{TEXTS[0]}\tchat\n{TEXTS[1]}\tchat\n",
    "lines.txt": lines(ROWS),
    "plain.csv": CSV,
    "shouting.CSV": CSV.replace("prompt,category", " PROMPT , Category"),
    "titled.csv": f"Prompts for the spring review,\n,\n{CSV},\n\n",
    "titled-alike.csv": f"Prompt\n{CSV}",
    "joined.csv": CSV.replace('chat\n"Say', 'chat\nprompt,category\n"Say'),
    "semicolons.csv": 'sep=;\nid;question\n1;"Café, or tea; which?"\n2;"Say ""hi"" – twice"\n',
    "lone.csv": "text\n" + "\n".join(TEXTS),
    "plain.tsv": f"id\tinstruction\n1\t{TEXTS[0]}\n2\t{TEXTS[1]}\n",
    "strings.json": json.dumps(TEXTS),
    "objects.json": json.dumps(ROWS, indent=2, ensure_ascii=False),
    "wrapped.json": json.dumps({"name": "mine", "data": ROWS}),
    "columns.json": json.dumps({"prompt": TEXTS, "category": ["chat", "chat"]}),
    "misnamed.json": lines(ROWS),
    "turns.jsonl": lines({"turns": [text, "And then?"], "reference": ["no log"]} for text in TEXTS),
    "chat.jsonl": lines({"Messages": [user(text)]} for text in TEXTS) + "\n\n",
    "parts.jsonl": lines({"body": {"messages": [user([{"type": "text", "text": text}])]}} for text in TEXTS),
    "sharegpt.jsonl": lines({"conversations": [{"from": "human", "value": text}]} for text in TEXTS),
}


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_prompts(tmp_path / name)


@pytest.mark.parametrize("name", FILES)
def test_every_form_reads_like_the_clean_file(tmp_path, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"):
        for end in ("\n", "\r\n", "\r"):
            found = read(tmp_path, name, FILES[name].replace("\n", end).encode(encoding)).items
            assert [(prompt.messages, prompt.response) for prompt in found] == [
                ([user(t)], None) for t in TEXTS
            ]


def test_a_chat_keeps_its_history_and_its_last_answer_is_the_log():
    history = [
        {"role": "system", "content": "Be brief"},
        user("Hi"),
        {"role": "assistant", "content": "Yes?"},
    ]
    row = {"messages": [*history, user("Why?"), {"role": "assistant", "content": "Because."}]}
    [prompt] = prompts_of([row | {"chat_template_kwargs": {"enable_thinking": False}}]).items
    assert prompt.messages == [*history, user("Why?")]
    assert (prompt.response, prompt.template_options) == ("Because.", {"enable_thinking": False})


def test_an_instruction_takes_its_input_system_message_and_output(tmp_path):
    table = 'instruction,input,output,system,category\nTranslate,"un\nchat",a cat,Be brief,words\n'
    [prompt] = read(tmp_path, "a.csv", table).items
    assert prompt.messages == [{"role": "system", "content": "Be brief"}, user("Translate\n\nun\nchat")]
    assert (prompt.response, prompt.category) == ("a cat", "words")


def test_what_is_left_out_is_noted(tmp_path):
    assert "1, from line 3" in read(tmp_path, "a.csv", "id,prompt\n1,Hi\n2,\n").notes[0]
    assert "first of each row's turns" in read(tmp_path, "a.jsonl", FILES["turns.jsonl"]).notes[0]


def test_pasted_lines_that_only_look_like_data_stay_prompts():
    pasted = ['{"a": 1} is what type?', "Question, answer, or neither: which is this?", "[1] cite it"]
    assert [prompt.text for prompt in prompts_in("\n".join(pasted), "box").items] == pasted


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", " \n", "holds no prompts"),
        ("a.csv", "id,query\n1,Hi\n", "no prompt column"),
        ("a.csv", "prompt,Prompt\na,b\n", "two columns named prompt"),
        ("a.csv", "prompt,category\nTea, or not,chat\n", "line 2: it has 3 cells"),
        ("a.csv", 'id,prompt\n1,fine\n2,"open\n3,more\n', "line 3: a quotation mark"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": \n', "not valid JSON at line 3"),
        ("a.jsonl", '{"prompt": "a"}\n\n{"query": "b"}\n', "line 3: it has 'query' and no prompt"),
        ("a.json", '{"train": ["a"], "test": ["b"]}', "several lists"),
        ("a.json", '[{"messages": [{"role": "system", "content": "a"}]}]', "nothing to answer"),
        ("a.json", '[{"messages": [{"role": "user", "content": [{"type": "image"}]}]}]', "text prompts only"),
        ("a.json", '["\\ud800"]', "not text"),
        ("a.json", "[" * 100_000, "too deeply nested"),
        ("a.json", '[{"prompt": "a", "chat_template_kwargs": {"chat_template": ""}}]', "template option"),
        ("a.xlsx", b"PK\3\4\0\0\x81\x8d", "not a text file"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_ambiguous_or_broken_file_gets_its_cause(tmp_path, name, text, cause):
    with pytest.raises(DraftscopeError, match=cause):
        read(tmp_path, name, text)


def test_template_options_are_json_or_else_text():
    found = template_options_in(["enable_thinking=False", "", "effort = low", "budget=3"])
    assert found == {"enable_thinking": False, "effort": "low", "budget": 3}


def test_the_built_in_set_covers_several_kinds_of_task():
    assert len({prompt.category for prompt in prompts_of(None).items}) == 6


def test_mangled_files_give_prompts_or_a_message(tmp_path):
    chance, outcomes = random.Random(0), set()
    pieces = [
        *(bytes([byte]) for byte in b'"\\,;\t\n{}[]:\0\xff1'),
        b"null",
        b"[]",
        b"{}",
        b"true",
        b"\\ud800",
    ]
    for _ in range(2500):
        name = chance.choice(list(FILES))
        data = bytearray(FILES[name].encode())
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.choice([0, 1, 6, 30])] = chance.choice(pieces)
        try:
            outcomes.add(
                all(prompt.text.strip().encode() for prompt in read(tmp_path, name, bytes(data)).items)
            )
        except DraftscopeError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_rows_of_any_shape_give_prompts_or_a_message():
    chance, outcomes = random.Random(0), set()
    names = [
        "prompt",
        "messages",
        "turns",
        "role",
        "content",
        "response",
        "choices",
        "text",
        "tools",
        "system",
        "chat_template_kwargs",
    ]

    def value(depth):
        kind = chance.randrange(4 if depth else 2)
        if kind < 2:
            return chance.choice(["user", "assistant", "", "[", '["a"]', None, 3, True, [], user("a")])
        if kind == 2:
            return [value(depth - 1) for _ in range(chance.randint(1, 2))]
        return {name: value(depth - 1) for name in chance.sample(names, 3)}

    for _ in range(5000):
        try:
            outcomes.add(all(prompt.text.strip() for prompt in prompts_in(json.dumps(value(3)), "a").items))
        except DraftscopeError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
