"""The lesson in a real browser: with no models and no network, and then live."""

import re
from statistics import fmean

import pytest
from playwright.sync_api import expect

from app.explore.analysis import what_if
from app.learn.facts import facts
from app.learn.sources import sources
from app.learn.text import steps

from ..browsing import ROOT, open_tab, press, watched_page

pytestmark = pytest.mark.browser

FACTS = facts(sources())
STEPS = steps(FACTS)
_VIOLATIONS = """async () => (await axe.run("#learn")).violations
  .filter((found) => ["serious", "critical"].includes(found.impact))
  .flatMap((found) => found.nodes.map((node) => `${found.id}: ${node.html.slice(0, 160)}`))"""
_SMALL_TARGETS = """() => [...document.querySelectorAll("#learn :is(a, button, input, summary)")]
  .filter((one) => one.offsetParent && Math.min(one.offsetWidth, one.offsetHeight) < 44)
  .map((one) => `${one.offsetWidth} by ${one.offsetHeight}: ${one.outerHTML.slice(0, 120)}`)"""


def title(page):
    return expect(page.locator("#learn h2"))


def go(page, number):
    page.locator(".ln-stops a").nth(number).click()
    return page.locator(".ln-figure")


@pytest.mark.parametrize(
    "options",
    [{}, {"color_scheme": "dark", "viewport": {"width": 360, "height": 740}}],
    ids=["light desktop", "dark phone"],
)
def test_every_step_works_with_no_models(browser, offline_server, options):
    page = watched_page(browser, reduced_motion="reduce", **options)
    view = open_tab(page, offline_server, "learn")
    page.add_script_tag(path=ROOT / "node_modules" / "axe-core" / "axe.min.js")
    for number, step in enumerate(STEPS):
        title(page).to_have_text(step.title)
        if number:
            assert f"step={number}" in page.url
            figure = view.locator(".ln-figure")
            before = figure.inner_text()
            control = figure.locator(
                "button[type=button]:visible:not([aria-pressed=true]), [type=range]"
            ).first
            control.press("ArrowLeft" if control.get_attribute("type") == "range" else "Enter")
            assert figure.inner_text() != before
            view.get_by_text("Show the math").click()
            expect(view.locator(".katex-display")).to_have_count(step.math.count("$$") // 2)
            assert not view.locator(".katex-error").count()
        for words, right in step.choices:
            view.locator(".ln-question").get_by_role(
                "button", name=re.compile(f"{re.escape(words)}$")
            ).click()
            expect(view.locator(".ln-question [role=status]")).to_contain_text(
                "Right." if right else "Not quite."
            )
        for plot in view.locator(".ds-plot").all():
            plot.scroll_into_view_if_needed()
            plot.locator(".scatterlayer .trace").first.wait_for(state="attached")
        assert not re.search(r"\[\[|\$|undefined|NaN|\bnull\b|\[object", view.inner_text())
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.evaluate(_VIOLATIONS) == []
        if "viewport" in options:
            assert page.evaluate(_SMALL_TARGETS) == []
        view.locator(".ln-next").click()
    expect(page.locator("#explore .ds-card").first).to_be_visible()
    assert page.problems == []
    page.context.close()


def test_links_keys_and_the_back_button(page, offline_server):
    open_tab(page, offline_server, "learn", "&step=10")
    title(page).to_have_text(STEPS[10].title)
    page.locator("#learn h2").press("ArrowRight")
    title(page).to_have_text(STEPS[11].title)
    title(page).to_be_focused()
    for number in (12, 13):
        page.locator(".ln-next").press("Enter")
        title(page).to_have_text(STEPS[number].title)
    page.locator(".ln-next").press("Enter")
    expect(page.locator("#explore")).to_be_visible()
    for number in (13, 12, 11, 10):
        page.go_back()
        title(page).to_be_visible()
        title(page).to_have_text(STEPS[number].title)
        expect(page).to_have_url(re.compile(f"tab=learn&step={number}$"))
    page.go_forward()
    title(page).to_have_text(STEPS[11].title)
    open_tab(page, offline_server, "learn", "&step=99")
    title(page).to_have_text(STEPS[0].title)
    page.goto(f"{offline_server.url}?step=5")
    title(page).to_have_text(STEPS[5].title)


@pytest.mark.parametrize(("motion", "label"), [("no-preference", "Pause"), ("reduce", "Replay")])
def test_the_first_screen_holds_the_picture_which_moves_unless_asked_not_to(
    browser, offline_server, motion, label
):
    page = watched_page(browser, reduced_motion=motion, viewport={"width": 390, "height": 844})
    page.goto(offline_server.url)
    expect(page.locator("#learn .ds-play")).to_have_text(label, timeout=30_000)
    expect(page.locator(".ln-lead")).to_be_in_viewport(ratio=1)
    expect(page.locator(".ln-race")).to_be_in_viewport(ratio=0.95)
    page.context.close()


def test_the_figures_show_what_the_text_says(page, offline_server):
    open_tab(page, offline_server, "learn")
    figure = go(page, 4)
    press(page, "The draft's guesses")
    expect(figure.locator("tbody tr:not(.is-unusable)")).to_have_count(int(FACTS["feed.draft"]))

    go(page, 5)
    press(page, "One pass")
    expect(figure.locator(".ds-track :is(.is-accepted, .is-rejected, .ds-cut)")).to_have_count(0)
    press(page, "Correction")
    expect(figure.locator(".ds-chip.is-correction")).to_contain_text(FACTS["round.correction"].strip())

    go(page, 9)
    expect(figure).to_contain_text(f"{FACTS['sky.formula']}× by the formula")
    expect(figure).to_contain_text(f"measured {FACTS['sky.speedup']}×")
    for slider, value in zip(figure.get_by_role("slider").all(), ("0.8", "5", "0", "0"), strict=True):
        slider.fill(value)
    expect(figure).to_contain_text("3.69× by the formula")  # the paper's Table 1

    go(page, 11)
    press(page, "Draw 10,000 samples")
    expect(figure.get_by_role("status")).to_contain_text("10,000 samples.", timeout=20_000)
    exact, *naive = map(float, figure.locator(".ln-miss b").all_inner_texts())
    assert exact < 3 < min(naive)


def test_one_quantity_has_one_value(page, offline_server):
    open_tab(page, offline_server, "learn")
    figure = go(page, 5)
    press(page, "One pass")
    expect(figure).to_contain_text(f"{FACTS['round.check_ms']} ms: {FACTS['sky.v']}×")
    expect(go(page, 7)).to_contain_text(f"{FACTS['sky.rows']} positions cost {FACTS['sky.v']} target steps")
    expect(go(page, 9)).to_contain_text(f"{FACTS['sky.v']} checking")
    expect(figure).to_contain_text(f"the best fixed length is {FACTS['sky.best']}")

    poem = sources().runs["loss"]
    best = max(what_if(poem), key=lambda option: option.speedup)
    in_nine = f"the best fixed length is {best.length}, at a predicted {best.speedup:.2f}×"
    in_ten = f"length is {best.length}, at {best.speedup:.2f}×"
    if poem.summary.timing == "disturbed":
        in_nine = in_ten = "timings were disturbed"
    figure.get_by_role("button", name="A poem").click()
    for _ in range(2):  # it is still this run's best when the reader tries another length
        expect(figure).to_contain_text(in_nine)
        figure.get_by_role("slider").nth(1).fill("2")
    expect(go(page, 10)).to_contain_text(in_ten)
    expect(go(page, 12)).to_contain_text(f"The head: {FACTS['head.speedup']}×, a slowdown")
    figure.get_by_role("slider").fill("0.1")
    expect(figure.get_by_role("status")).to_contain_text("by the formula, a slowdown")


def test_the_arithmetic_depends_on_its_controls_and_not_on_the_way_there(page, offline_server):
    figure = open_tab(page, offline_server, "learn", "&step=9").locator(".ln-figure")
    alpha, gamma, _, rise = figure.get_by_role("slider").all()
    formula, measured = figure.get_by_role("status"), figure.locator(".ln-measured")

    def number(pattern):
        return float(re.search(pattern, formula.inner_text())[1])

    def peak():
        first, last = re.search(r"around γ = (\d+)(?: to (\d+))?", formula.inner_text()).groups()
        return set(range(int(first), int(last or first) + 1))

    for run in figure.get_by_role("button").all():
        run.click()
        before, own, lengths = formula.inner_text(), measured.inner_text(), peak()
        assert number(r"([\d.]+)× by the formula") <= number(r", at ([\d.]+)×")
        assert "predicted" not in before and "best" not in before
        start = {slider: slider.input_value() for slider in (gamma, alpha, rise)}
        alpha.press("ArrowLeft")
        assert peak() & lengths
        gamma.fill("16")
        rise.fill("250")
        assert measured.inner_text() == own
        for slider, value in start.items():
            slider.fill(value)
        assert formula.inner_text() == before


def test_the_loss_in_the_math_is_that_of_the_readers_sentence(page, offline_server):
    view, table = open_tab(page, offline_server, "learn", "&step=8"), sources().lesson.tables[1]
    view.get_by_text("Show the math").click()
    go(page, 2)
    press(page, table.text)
    go(page, 8)
    loss = fmean(row.loss for row in table.target.rows[:-1])
    expect(view.locator(".ln-math")).to_contain_text(re.compile(f"For “{table.text}”, .* ≈ {loss:.2f}"))


def test_with_no_model_the_download_is_stated_and_the_recording_stays(page, offline_server):
    view = open_tab(page, offline_server, "learn", "&step=2")
    expect(view).to_contain_text("The first run downloads up to 0.9 GB")
    view.get_by_label("Or type your own").fill("hello there")
    press(page, "Run one pass")
    expect(view.get_by_role("alert")).to_contain_text("the Hub cannot be reached", timeout=90_000)
    expect(view.locator("tbody tr")).to_have_count(len(sources().lesson.tables[0].target.rows))
    expect(view.get_by_role("button", name="Run one pass")).to_be_enabled()


def run_live(page, action, texts):
    for label, text in texts.items():
        page.get_by_label(label).fill(text)
    press(page, action)


def test_the_words_follow_the_readers_own_sentence(page, slow):
    view, hostile = open_tab(page, slow, "learn", "&step=2"), "<img src=x onerror=a()>"
    expect(view.locator(".ln-reading")).to_contain_text("would write ·sentence next. After only “predict the")
    run_live(page, "Run one pass", {"Or type your own": hostile})
    expect(view.locator(".ds-badge")).to_have_text("Live run", timeout=120_000)
    assert "".join(view.locator("tbody .ln-input .ds-chip").all_inner_texts()) == hostile.replace(" ", "·")
    last = view.locator("tbody .is-current .ln-says .ds-chip").first.text_content()
    expect(view.locator(".ln-reading")).to_contain_text(f"would write {last} next. After only “<img")
    assert not re.search("·sentence|“predict the next|GPT-2", view.inner_text())
    expect(view.get_by_role("button", name="Stop")).to_be_hidden()

    slow.hold_after(0)
    run_live(page, "Run one pass", {"Or type your own": "another"})
    expect(view.locator(".ds-working")).to_contain_text("Held")
    press(page, "Stop")
    expect(view.get_by_role("button", name="Stop")).to_be_hidden()
    expect(view.locator("tbody")).to_contain_text("img")

    go(page, 8)
    page.reload()
    view.get_by_text("Show the math").click()
    expect(view.locator(".ln-worked")).to_contain_text(f"For “{hostile}”")


def test_the_readers_edit_and_guess_run_live(page, slow):
    view = open_tab(page, slow, "learn", "&step=3")
    for changed, said, new in [
        ("1.2.3", "No input changed", []),
        ("1.2", "The last 2 tokens were taken out, and every other row stayed put", []),
        ("1.789.3", "The 2 rows above the change stayed put", ["7", "8", "9"]),
    ]:
        run_live(page, "Run both", {"Or type a sentence": "1.2.3", "and change a word": changed})
        expect(view.locator(".ln-verdict")).to_contain_text(said, timeout=120_000)
        expect(view.locator(".ln-changed")).to_have_text(new)
        expect(view.locator(".ln-moved", has_text="new row")).to_have_count(len(new))
        expect(view.get_by_role("button", name="Stop")).to_be_hidden()

    for tab in ("Explore", "Learn"):
        page.get_by_role("tab", name=tab).click()
    go(page, 6)
    press(page, "Check it")
    expect(view.get_by_role("alert")).to_contain_text("There is no guess")
    expect(view.get_by_role("button", name="Stop")).to_be_hidden()
    view.get_by_label("Your guess").fill(" 123")
    view.get_by_label("Your guess").press("Enter")
    expect(view.locator(".ln-written").first).to_contain_text("any questions, 123")
    expect(view.locator(".ln-verdict")).to_contain_text("of 4 accepted")
    expect(view.get_by_role("alert")).to_be_empty()
