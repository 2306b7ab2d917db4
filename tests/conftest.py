import pytest
from hypothesis import settings

from . import browsing

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny(kind, **options) is the folder of a tiny random checkpoint, made once. See `tiny.save`."""
    from . import tiny as made

    folders = {}

    def folder(kind="llama", *, style="bytes", chat=False, adds_bos=False, **options):
        key = repr((kind, style, chat, adds_bos, sorted(options.items())))
        if key not in folders:
            words = made.tokenizer(style, chat=chat, adds_bos=adds_bos)
            folders[key] = made.save(tmp_path_factory.mktemp(kind), kind, words=words, **options)
        return folders[key]

    return folder


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and returns (status, stdout, stderr)."""
    from app.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = browsing.launch_chromium(playwright)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """Fails the test on any script error, dialog or request to another host."""
    page = browsing.watched_page(browser)
    yield page
    page.context.close()
    assert page.problems == []


@pytest.fixture(scope="module")
def server():
    with browsing.serving() as process:
        yield process


@pytest.fixture(scope="module")
def offline_server(tmp_path_factory):
    """A server with no model on disk and no way to get one."""
    with browsing.serving(
        env={"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path_factory.mktemp("hub"))}
    ) as process:
        yield process
