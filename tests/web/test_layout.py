"""Every control of every tab can be seen, read and reached, on a phone, a tablet and a laptop."""

import pytest
from playwright.sync_api import expect

from ..browsing import open_tab, watched_page

pytestmark = pytest.mark.browser

WIDTHS = [390, 768, 1280]
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}

# Tokens in tracks are left out: they scroll by design, and the arrow keys reach them.
_FAULTS = """(panel) => {
  const faults = [];
  const shown = (selector) => [...panel.querySelectorAll(selector)]
    .filter((one) => one.checkVisibility({ visibilityProperty: true }) && !one.closest(".ds-track"));
  const note = (fault, one) =>
    faults.push(`${fault}: ${one.ariaLabel || (one.closest("label") ?? one).textContent.trim()}`);
  for (const control of shown("button, input, textarea, select, summary, a")) {
    control.scrollIntoView({ block: "center" });
    const { left, right, top, width, height } = control.getBoundingClientRect();
    const typed = control.matches("textarea, input:not([type=checkbox], [role=combobox])");
    const hit = document.elementFromPoint(left + width / 2, top + height / 2);
    if (width < (typed ? 60 : 13) || height < 13) note("too small", control);
    else if (left < 0 || right > innerWidth) note("off the page", control);
    else if (!(control.closest("label") ?? control).contains(hit)) note("covered", control);
  }
  for (const box of shown(".ds-form .block, label, button, .ds-lane-name, th"))
    if (box.scrollWidth > box.clientWidth + 1 && box.clientWidth > 1) note("cut", box);
  for (const box of shown(".ds-form .block:has([type=checkbox]):not(:has(.block))"))
    if (box.clientWidth < 120) note("crushed", box);
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  return faults;
}"""


def faults_at_every_width(page, tab):
    found = {}
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 844})
        found[width] = page.locator(f"[role=tabpanel]:has(#{tab})").evaluate(_FAULTS)
    return {width: faults for width, faults in found.items() if faults}


@pytest.fixture
def phone(browser):
    page = watched_page(browser, **PHONE)
    yield page
    page.context.close()
    assert page.problems == []


@pytest.mark.parametrize("tab", ["explore", "compare", "tune"])
def test_every_control_is_usable_with_settings_open(page, offline_server, tab):
    open_tab(page, offline_server, tab)
    for folded in page.locator("button.label-wrap:visible, summary:visible").all():
        folded.click()
    expect(page.locator(".ds-settings:visible [type=checkbox]").first).to_be_attached()
    assert faults_at_every_width(page, tab) == {}


def test_every_control_of_the_lesson_is_usable(page, offline_server):
    for stop in open_tab(page, offline_server, "learn").locator(".ln-stops a").all():
        stop.click()
        assert faults_at_every_width(page, "learn") == {}, page.url


def test_a_tapped_token_brings_its_explanation_into_view(phone, offline_server):
    view = open_tab(phone, offline_server, "explore")
    for token in (
        view.locator(".ds-text .ds-token").first,
        view.locator(".is-selected .ds-guess button").first,
    ):
        token.evaluate("(token) => token.scrollIntoView({ block: 'end' })")
        expect(view.locator(".ds-words")).not_to_be_in_viewport()
        token.tap()
        expect(view.locator(".ds-words")).to_be_in_viewport(ratio=0.99)


def test_row_labels_stay_in_sight_on_a_phone(phone, offline_server):
    view = open_tab(phone, offline_server, "explore", "&recording=loss")
    box = view.locator(".is-selected .ds-track-box")
    box.evaluate("(box) => { box.scrollIntoView({ block: 'center' }); box.scrollLeft = 150; }")
    labels = box.locator(".ds-who > *, .ds-verb")
    expect(labels).to_have_text(["draft", "8 small passes", "target", "ONE pass", "read", "predicted"])
    for label in labels.all():
        expect(label).to_be_in_viewport(ratio=0.95)

    table = open_tab(phone, offline_server, "compare").locator(".ds-scroll").first
    table.evaluate("(box) => { box.scrollIntoView({ block: 'center' }); box.scrollLeft = 200; }")
    expect(table.locator("tbody th").first).to_be_in_viewport(ratio=0.95)


def test_a_swipe_that_starts_on_a_plot_scrolls_the_page(phone, offline_server):
    plot = open_tab(phone, offline_server, "explore").locator(".ds-plot").first
    plot.evaluate("(plot) => plot.scrollIntoView({ block: 'center' })")
    area = plot.locator(".nsewdrag").bounding_box()
    x, y, before = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2, phone.evaluate("scrollY")
    touch = phone.context.new_cdp_session(phone)
    for kind, up in [("touchStart", 0), *(("touchMove", up) for up in range(20, 220, 20))]:
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - up}]})
    phone.wait_for_function("(before) => scrollY > before + 100", arg=before, timeout=10_000)
