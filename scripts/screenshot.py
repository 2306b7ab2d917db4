"""Remakes the README's picture: python -m scripts.screenshot"""

from playwright.sync_api import sync_playwright

from tests.browsing import ROOT, launch_chromium, open_tab, serving, watched_page

if __name__ == "__main__":
    with serving() as server, sync_playwright() as playwright:
        page = watched_page(launch_chromium(playwright), viewport={"width": 1320, "height": 1410})
        view = open_tab(page, server, "explore", "&recording=sky&round=3")
        view.locator(".ds-round.is-selected[data-round='2']").wait_for()
        page.wait_for_timeout(3000)  # the plots
        page.screenshot(path=ROOT / "docs" / "explore.png")
