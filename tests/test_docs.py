"""Holds the manual to the code: its links lead somewhere, and the reference is whole."""

import inspect
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import app
from app.cli import main
from app.trace.settings import Settings
from app.tune.prices import Prices
from app.tune.server_records import ServerReport

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
REFERENCE = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*"
VARIABLE = r"DRAFTSCOPE_[A-Z_]+"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parsed(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    inline = [child for token in parsed(page) for child in token.children or []]
    found = (token.attrGet("href") or token.attrGet("src") for token in inline)
    return [link for link in found if link and "://" not in link]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = parsed(page)
    titles = (tokens[n + 1].content for n, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(link, folder, page=None):
    path, _, anchor = link.partition("#")
    file = folder / path if path else page
    return file.exists() and (not anchor or anchor in anchors(file))


def found_in(pattern, *folders):
    files = (file for folder in folders for file in (ROOT / folder).rglob("*"))
    sources = (file for file in files if file.suffix in (".py", ".js", ".md", ".sh", ".toml", ".ipynb"))
    return {match for file in sources for match in re.findall(pattern, file.read_text(encoding="utf-8"))}


def section(title):
    return re.search(rf"^## {title}\n(.*?)^## ", REFERENCE, re.MULTILINE | re.DOTALL)[1]


@pytest.fixture
def commands(capsys):
    """For each command, its options as its help lists them. A switch has two spellings."""

    def help_of(*command):
        with pytest.raises(SystemExit):
            main([*command, "--help"])
        return capsys.readouterr().out

    def options(text):
        lines = re.findall(r"^  (--\S+(?: / --\S+)?)", text, re.MULTILINE)
        return [set(re.findall(FLAG, line)) for line in lines if line != "--help"]

    root = help_of()
    names = re.findall(r"^  ([a-z]+)", root.partition("Commands:")[2], re.MULTILINE)
    return {"--version": options(root)} | {name: options(help_of(name)) for name in names}


@each_page
def test_every_link_and_anchor_resolves(page):
    assert [link for link in links(page) if not resolves(link, page.parent, page)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in MANUAL} <= set(links(ROOT / "README.md"))


def test_every_page_that_the_source_names_exists():
    folders = ("app", "assets", "benchmarks", "examples", "models", "scripts", "tests")
    named = found_in(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", *folders)
    assert named
    assert {link for link in named if not resolves(link, ROOT)} == set()


def test_the_reference_has_the_commands_and_their_flags(commands):
    assert set(re.findall(r"^draftscope (\S+)", REFERENCE, re.MULTILINE)) == set(commands)
    options = [spellings for own in commands.values() for spellings in own]
    documented = set(re.findall(FLAG, REFERENCE))
    assert [spellings for spellings in options if not spellings & documented] == []
    assert documented - set().union(*options) == set()


@each_page
def test_examples_use_only_their_commands_flags(page, commands):
    code = "".join(token.content for token in parsed(page) if token.type == "fence").replace("\\\n", "")
    for command, rest in re.findall(r"\bdraftscope ([a-z]+) (.*)", code):
        assert set(re.findall(FLAG, rest)) <= set().union(*commands[command]), rest


def test_the_reference_has_the_settings():
    first_cells = "".join(re.findall(r"^\| (`.*?) \|", section("Settings"), re.MULTILINE))
    documented = {flag[2:].replace("-", "_") for flag in re.findall(FLAG, first_cells)}
    assert documented == {*Settings.model_fields, "template_option"}


def test_the_reference_has_the_variables():
    assert set(re.findall(VARIABLE, section("Variables"))) == found_in(VARIABLE, "app")


def test_the_reference_has_the_python_calls_and_their_arguments():
    calls = dict(re.findall(r"^\| `([a-z]+)\((.*?)\)`", section("Python"), re.MULTILINE))
    assert set(calls) == {name for name in app.__all__ if inspect.isfunction(getattr(app, name))}
    for name, arguments in calls.items():
        own = set(inspect.signature(getattr(app, name)).parameters) - {"template_options"}  # a setting there
        assert set(re.findall(r"[a-z_]+", re.sub(r"=\w+", "", arguments))) == own


@pytest.mark.parametrize("kind", [app.Trace, app.Comparison, app.Report, ServerReport, Prices])
def test_the_formats_name_every_saved_field(kind):
    schema = kind.model_json_schema(mode="serialization")
    records = [schema, *schema["$defs"].values()]
    fields = {name for record in records for name in record.get("properties", ())}
    formats = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`(.+?)`", formats))))
    assert fields - named - set(Settings.model_fields) == set()
