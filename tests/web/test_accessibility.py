"""Every tab, checked by axe-core in both themes and for fit on a phone."""

import pytest

from ..browsing import ROOT, open_tab, settle, watched_page

pytestmark = pytest.mark.browser

TABS = ["learn", "explore", "compare", "tune"]
_VIOLATIONS = """async () => (await axe.run()).violations
  .filter((found) => ["serious", "critical"].includes(found.impact))
  .flatMap((found) => found.nodes.map((node) => `${found.id}: ${node.html.slice(0, 160)}`))"""


@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("tab", TABS)
def test_no_serious_violation(browser, offline_server, tab, theme):
    options = {"color_scheme": theme, "reduced_motion": "reduce", "viewport": {"width": 1320, "height": 3000}}
    page = watched_page(browser, **options)
    open_tab(page, offline_server, tab)
    for folded in page.locator("button.label-wrap:visible, summary:visible").all():
        folded.click()
    for plot in page.locator(".ds-plot:visible").all():
        plot.scroll_into_view_if_needed()
    settle(page)
    assert page.evaluate("document.body.classList.contains('dark')") == (theme == "dark")
    page.add_script_tag(path=ROOT / "node_modules" / "axe-core" / "axe.min.js")
    assert page.evaluate(_VIOLATIONS) == []
    assert page.problems == []
    page.context.close()


@pytest.mark.parametrize("tab", TABS)
def test_a_phone_needs_no_sideways_scrolling(browser, offline_server, tab):
    page = watched_page(browser, viewport={"width": 360, "height": 740})
    box = open_tab(page, offline_server, tab).locator(".ds-card").first.bounding_box()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert box["x"] + box["width"] <= 360
    page.context.close()
