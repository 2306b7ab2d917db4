"""Every tab, checked by axe-core in both themes and for fit on a phone."""

import pytest

from ..browsing import ROOT, open_tab, settle, watched_page

pytestmark = pytest.mark.browser

TABS = ["learn", "explore", "compare", "tune"]
_VIOLATIONS = """async () => (await axe.run()).violations
  .filter((found) => ["serious", "critical"].includes(found.impact))
  .flatMap((found) => found.nodes.map((node) => `${found.id}: ${node.html.slice(0, 160)}`))"""


@pytest.mark.parametrize("tab", TABS)
def test_it_fits_a_phone_and_has_no_serious_violation(browser, offline_server, tab):
    page = watched_page(browser, reduced_motion="reduce", viewport={"width": 360, "height": 740})
    box = open_tab(page, offline_server, tab).locator(".ds-card").first.bounding_box()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert box["x"] + box["width"] <= 360

    page.set_viewport_size({"width": 1320, "height": 3000})
    for folded in page.locator("button.label-wrap:visible, summary:visible").all():
        folded.click()
    for plot in page.locator(".ds-plot:visible").all():
        plot.scroll_into_view_if_needed()
    page.add_script_tag(path=ROOT / "node_modules" / "axe-core" / "axe.min.js")
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        page.wait_for_function("(dark) => document.body.matches('.dark') === dark", arg=theme == "dark")
        settle(page)
        assert page.evaluate(_VIOLATIONS) == [], theme
    assert page.problems == []
    page.context.close()
