"""What the viewer says of tokens, when it draws its plots, and how its race plays."""

import pytest
from playwright.sync_api import expect

from app.explore.view import run_view
from app.learn.sources import sources
from app.web.viewer import STATIC

from ..browsing import open_tab, press

pytestmark = pytest.mark.browser

RUNS = sources().runs
_SHOW = """async ([view, round]) => {
  const viewer = (await import("../explore/run.js")).runViewer(view, { origin: "recording" });
  document.body.replaceChildren(viewer.element);
  viewer.selectFirst(round);
}"""
_PLOT = """async () => {
  const figure = { data: [{ x: [1, 2], y: [1, 2] }], layout: { height: 200 } };
  const { element } = (await import("./plots.js")).plot(figure);
  element.style.marginTop = "5000px";
  document.body.append(element);
}"""


@pytest.fixture
def bare(page, offline_server):
    """A page with nothing on it, from which the viewer's modules can be imported."""
    page.goto(f"{offline_server.url}{STATIC}/viewer/dom.js")
    return page


def test_split_characters_are_joined_and_stray_bytes_stay(bare):
    cases = [
        (["a", " <0xF0><0x9F>", "<0x98>", "<0x80>", "!"], ["a", " ", "", "😀", "!"]),
        (["<0xE4><0xB8>", "<0xAD><0xE6>", "<0x96><0x87>"], ["", "中", "文"]),
        (["<0xC3>", "<0xA9>", "<0xE4>"], ["", "é", "<0xE4>"]),
        (["<0xC0>", "<0x80>", "x"], ["", "", "<0xC0><0x80>x"]),
    ]
    joined = bare.evaluate(
        "async (cases) => cases.map((await import('./tokens.js')).wholeCharacters)",
        [case for case, _ in cases],
    )
    assert joined == [pieces for _, pieces in cases]


def test_the_inspectors_context_holds_whole_characters(bare):
    trace = RUNS["sky"]
    first, second = trace.output_ids[:2]
    view = run_view(
        trace.model_copy(update={"labels": trace.labels | {first: "<0xE4><0xB8>", second: "<0xAD>"}})
    )
    bare.evaluate(_SHOW, [view, 0])
    bare.locator(".ds-text .ds-token").nth(2).click()
    expect(bare.locator(".ds-words")).to_contain_text("After “…中”")


def test_an_unknown_token_is_shown_and_explained(bare):
    view = run_view(RUNS["sky"])
    bare.evaluate(_SHOW, [view, 0])
    expect(bare.get_by_text("is the unknown token")).to_be_hidden()
    round_ = view["trace"]["rounds"][0]
    round_["pieces"][0], view["trace"]["labels"][str(round_["emitted_ids"][0])] = "", "<unk>"
    bare.evaluate(_SHOW, [view, 0])
    expect(bare.locator(".ds-text .ds-token").first).to_have_text("<unk>")
    expect(bare.get_by_text("is the unknown token")).to_be_visible()


def test_under_sampling_the_favourite_and_the_drawn_token_have_a_row_each(bare):
    trace = RUNS["sampled"]
    index, round_ = next(
        (i, one) for i, one in enumerate(trace.rounds) if one.emitted_ids[-1] != one.target_ids[one.accepted]
    )
    bare.evaluate(_SHOW, [run_view(trace), index])
    for row, ids in ((".ds-predicted", round_.target_ids), (".ds-drawn", round_.emitted_ids[-1:])):
        labels = [trace.labels[token].replace(" ", "·").replace("\n", "↵") for token in ids]
        expect(bare.locator(f".is-selected {row} bdi")).to_have_text(labels)


def test_a_plot_out_of_sight_is_drawn_once_no_run_is_live(bare):
    bare.clock.install()
    bare.evaluate("document.body.classList.add('is-running')")
    bare.evaluate(_PLOT)
    for _ in range(5):
        bare.clock.run_for(2000)
    expect(bare.locator("script[src*=plotly]")).to_have_count(0)
    bare.evaluate("document.body.classList.remove('is-running')")
    expect(bare.locator(".ds-plot .scatterlayer .trace")).to_be_attached()


def test_a_plot_out_of_sight_is_drawn_before_printing(bare):
    bare.add_script_tag(url="../plotly.js")
    bare.evaluate("document.body.classList.add('is-running')")
    bare.evaluate(_PLOT)
    printed = "dispatchEvent(new Event('beforeprint')) && document.querySelector('.scatterlayer .trace')"
    assert bare.evaluate(f"Boolean({printed})")


def test_the_race_goes_on_after_a_pause(page, offline_server):
    view = open_tab(page, offline_server, "compare")
    scrubber = view.get_by_label("Time in the race")
    scrubber.fill("100")
    positions = view.locator(".ds-play").evaluate(
        "(play) => [1, 2, 3, 4].map(() => (play.click(), Number(play.nextSibling.value)))"
    )
    assert positions == pytest.approx([100] * 4, abs=10)
    scrubber.fill("200")
    press(page, "Race")
    expect(scrubber).not_to_have_value("200")
