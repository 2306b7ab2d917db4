"""Sees that a server draws every tab: python -m scripts.check_served FOLDER COMMAND..."""

import sys

from playwright.sync_api import sync_playwright

from tests.browsing import launch_chromium, open_tab, serving, watched_page

if __name__ == "__main__":
    with serving(command=sys.argv[2:], cwd=sys.argv[1]) as server, sync_playwright() as playwright:
        page = watched_page(launch_chromium(playwright))
        for tab in ("learn", "explore", "compare", "tune"):
            open_tab(page, server, tab)
        sys.exit("\n".join(page.problems) or 0)
