"""A tree in a real browser, as an exported page."""

import pytest
from playwright.sync_api import expect

from app.compare.records import Column, Comparison
from app.export.standalone import standalone_page

from ..browsing import ROOT, press
from ..samples import HOSTILE
from .test_page import expect_only_text
from .trees import TEXT, WORDS, tree_round, tree_run

pytestmark = pytest.mark.browser

_VIOLATIONS = """async () => (await axe.run(".ds-split")).violations
  .filter((found) => ["serious", "critical"].includes(found.impact))
  .flatMap((found) => found.nodes.map((node) => `${found.id}: ${node.html.slice(0, 160)}`))"""


@pytest.fixture
def opened(page, tmp_path):
    def show(document):
        (tmp_path / "page.html").write_text(standalone_page(document), encoding="utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        return page.locator(".ds-words")

    return show


def test_a_tree_is_drawn_explained_and_walked_by_keyboard(page, opened):
    words, tree = opened(tree_run(0.2)), page.locator(".ds-round.is-selected")
    expect(page.locator(".ds-headline")).to_contain_text(
        "On this hardware the tree is predicted to gain nothing over a chain."
    )
    expect(page.locator(".ds-what-if")).to_contain_text("The tree measured 1.39×")
    expect(tree.locator(".ds-node")).to_have_text(
        [
            *("↵The", "✓The·sky", "✓·sky·looks", "✕·is·blue", "·blue."),
            *("✓·looks·blue", "✓·blue·now", "+·now", "✕A·sky"),
        ]
    )
    expect(tree.locator(".ds-branch.is-kept")).to_have_count(4)
    expect(words).to_contain_text("After “…The sky” the draft's second guess was ✓·looks")

    page.get_by_text("Show the attention mask").click()
    expect(page.locator(".ds-mask .is-here")).to_have_accessible_name(
        "·looks sees the earlier text and ↵ The ·sky ·looks"
    )
    seen = page.locator(".ds-mask [role=img]").evaluate_all(
        "(rows) => rows.map((row) => [...row.querySelectorAll('i')].map((i) => +!!i.className).join(''))"
    )
    assert " ".join(seen) == "10000000 11000000 11100000 11110000 10001000 11110100 11100010 11100011"
    page.evaluate((ROOT / "node_modules" / "axe-core" / "axe.min.js").read_text(encoding="utf-8"))
    assert page.evaluate(_VIOLATIONS) == []

    page.locator(".ds-rounds").focus()
    page.keyboard.press("ArrowUp")
    expect(words).to_contain_text("never judged, though the target predicted it too")
    page.keyboard.press("ArrowUp")
    expect(words).to_contain_text("rejected. The path goes on through its sibling ✓·looks")
    expect(tree.locator(".is-rejected.is-picked")).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(words).to_contain_text("guessed ✕·So and ✕The, but the target's first choice is ↳·Why")
    page.locator(".ds-text .ds-token", has_text="blue").click()
    expect(tree.locator(".is-picked")).to_have_text("✓·blue")


def test_on_a_phone_a_sampled_tree_is_an_outline_and_its_draw_is_explained(page, opened):
    page.set_viewport_size({"width": 360, "height": 740})
    words = opened(tree_run(sampled=True))
    expect(words).to_contain_text(
        "owns the draws from 0.1 to 0.7. The one draw here was 0.5, which is inside"
    )
    expect(page.locator(".ds-node:visible")).to_have_count(8)
    press(page, "Show 1 discarded guess")
    boxes = [node.bounding_box() for node in page.locator(".ds-node:visible").all()]
    assert len({box["y"] for box in boxes}) == len(boxes) == 9
    assert max(box["x"] + box["width"] for box in boxes) <= 360
    press(page, "Hide 1 discarded guess")
    page.locator(".ds-rounds").focus()
    page.keyboard.press("ArrowUp")
    expect(page.locator(".is-discarded.is-picked")).to_be_focused()
    page.locator(".ds-node .is-rejected").first.click()
    expect(words).to_contain_text("from 0 to 0.1. The one draw here was 0.5, which is outside: rejected")
    press(page, "Next round")
    expect(words).to_contain_text("The target gives them 20%, and the draw of 0.5 is not lower")


def test_on_a_phone_a_large_tree_leaves_room_for_its_explanation(page, opened):
    page.set_viewport_size({"width": 390, "height": 740})
    wide = [(parent, word, "?") for parent in (-1, 1, 17, 34) for word in WORDS]
    trace = tree_run()
    large = tree_round(wide, TEXT[:5], check=lambda guesses: 1, sampled=False)
    opened(trace.model_copy(update={"rounds": [large, *trace.rounds[1:]]}))
    assert page.locator(".ds-node:visible").count() > 40
    assert page.locator(".ds-round.is-selected .ds-track-box").bounding_box()["height"] <= 0.7 * 740
    page.locator(".ds-round.is-selected").scroll_into_view_if_needed()
    expect(page.locator(".ds-node .is-picked")).to_be_in_viewport(ratio=0.9)


def test_compare_lists_the_siblings_and_a_hostile_label_stays_text(page, opened):
    trace = tree_run(labels={token: HOSTILE + word for token, word in enumerate(WORDS)})
    opened(Comparison(columns=[Column(label="a", trace=tree_run()), Column(label="b", trace=trace)]))
    page.locator("[data-token='2']").first.hover()
    expect(page.locator(".ds-caption").first).to_have_text("Round 1: guessed ✕·is and ✓·looks")
    page.get_by_role("button", name="Open in Explore").last.click()
    page.get_by_text("Show the attention mask").click()
    expect(page.locator(".ds-mask")).to_contain_text("<img·src=x·onerror=alert(1)>")
    expect_only_text(page.locator(".ds-run"))
