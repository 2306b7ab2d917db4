"""What a visitor waits for, in Chromium: from Run to the first round, and from the last round to the verdict.

python -m benchmarks.waiting [CASE...]

It runs Explore's form as it opens, on the default pair, whose weights must be on disk.
"""

import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from tests.browsing import launch_chromium, open_tab, press, serving, watched_page

# Each case launches the server anew: (whether numba's cache is empty, seconds spent in Learn).
CASES = {"installed": (True, 0), "launched": (False, 0), "learning": (True, 20)}
_PATIENCE = 300_000

# Seconds on the browser's own clock, from the click on Run.
_WATCH = """() => {
  const view = document.querySelector("#explore");
  window.times = new Promise((done) => addEventListener("click", () => {
    const began = performance.now();
    const before = view.querySelector(".ds-run");
    const times = {};
    let rounds = 0;
    const observer = new MutationObserver(() => {
      const now = (performance.now() - began) / 1000;
      const run = view.querySelector(".ds-run");
      const error = view.querySelector(".ds-error")?.textContent;
      if (error) return done({ error });
      if (run === before) return;
      if (rounds < (rounds = run.querySelectorAll(".ds-round").length)) times.last = now;
      if (rounds) times.first ??= now;
      const headline = run.querySelector(".ds-headline b").textContent;
      if (headline !== "Running.") times.verdict ??= now;
      if (!run.querySelector(".ds-plot")) return;
      observer.disconnect();
      done({ ...times, whole: now, headline });
    });
    observer.observe(view, { childList: true, subtree: true });
  }, { capture: true, once: true }));
}"""


def timed_run(page: Page, name: str) -> None:
    page.evaluate(_WATCH)
    press(page, "Run")
    times = page.evaluate("window.times")
    if "error" in times:
        sys.exit(times["error"])
    page.locator("#explore .ds.is-busy").wait_for(state="detached", timeout=_PATIENCE)
    waits = times["first"], times["verdict"] - times["last"], times["whole"] - times["last"]
    print(f"| {name} | {' | '.join(f'{wait:.1f} s' for wait in waits)} | {times['headline']} |", flush=True)


def read_learn(page: Page, url: str, seconds: float) -> float:
    """Stay in Learn, asking the server for a small file now and then. Returns its slowest answer."""
    page.goto(url)
    page.locator("#learn .ds-card").first.wait_for()
    slowest, end = 0.0, time.perf_counter() + seconds
    while (began := time.perf_counter()) < end:
        page.evaluate("fetch('theme.css', { cache: 'no-store' }).then((answer) => answer.text())")
        slowest = max(slowest, time.perf_counter() - began)
        page.wait_for_timeout(250)
    return slowest


def visit(browser: Browser, name: str, cache: Path, seconds: float) -> None:
    page = watched_page(browser)
    with serving(env={"NUMBA_CACHE_DIR": str(cache), "DRAFTSCOPE_WARM_UP": "1"}) as server:
        if seconds:
            name += f" (slowest answer meanwhile {read_learn(page, server.url, seconds):.2f} s)"
            page.get_by_role("tab", name="Explore").click()
            page.locator("#explore .ds-card").first.wait_for()
        else:
            open_tab(page, server, "explore")
        timed_run(page, name)
        if name == "launched":
            page.wait_for_timeout(4000)  # for the plots to be drawn
            timed_run(page, "a second run")
        page.context.close()


def main() -> None:
    names = sys.argv[1:] or [*CASES]
    if not set(names) <= CASES.keys() or not CASES[names[0]][0]:
        sys.exit(
            f"Choose from {', '.join(CASES)}. launched needs an earlier case to have compiled the kernels."
        )
    print("| | Run to first round | last round to verdict | to plots | verdict |\n|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser, cache = launch_chromium(playwright), Path(scratch)
        for number, name in enumerate(names):
            empty, seconds = CASES[name]
            cache = Path(scratch, str(number)) if empty else cache
            visit(browser, name, cache, seconds)


if __name__ == "__main__":
    main()
