"""The page's speed in Chromium: from launch, on a 2,000-token trace, and in bytes streamed.

python -m benchmarks.viewer
"""

import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, sync_playwright

import app
from app.trace.records import Trace
from tests import tiny
from tests.browsing import field, launch_chromium, open_tab, press, serving, upload, watched_page

TOKENS = 2000

# From a key press to the frame after it has been drawn.
_STEP = """() => new Promise((done) => {
  const began = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
  requestAnimationFrame(() => setTimeout(() => done(performance.now() - began)));
})"""


def long_trace(folder: Path) -> tuple[Trace, dict[str, str]]:
    """A real run of tiny random models: the viewer's work depends only on the rounds."""
    shape = {"max_position_embeddings": 4096}
    models = {
        "target": tiny.save(folder / "target", **shape),
        "draft": tiny.save(folder / "draft", noise=0.05, **shape),
    }
    return app.run("the cat", max_new_tokens=TOKENS, draft_length=4, **models), models  # type: ignore[arg-type]


def streamed_bytes(page: Page, server: object, models: dict[str, str], tokens: int) -> tuple[int, int]:
    """(rounds, bytes) of one live run."""
    query = "".join(f"&{name}={value}" for name, value in (models | {"max_new_tokens": tokens}).items())
    sizes: list[int] = []
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")
    streams: set[str] = set()
    session.on(
        "Network.requestWillBeSent",
        lambda e: streams.add(e["requestId"]) if "queue/data" in e["request"]["url"] else None,
    )
    session.on(
        "Network.dataReceived", lambda e: sizes.append(e["dataLength"]) if e["requestId"] in streams else None
    )
    # Only now, as the run may reuse a stream that the page opens on loading.
    view = open_tab(page, server, "explore", f"{query}&prompt=the+cat&draft_length=4")
    while field(page, "Prompt").input_value() != "the cat":
        page.wait_for_timeout(100)
    sizes.clear()
    press(page, "Run")
    view.locator(".ds-badge.is-live").wait_for(timeout=120_000)
    view.locator(".ds-plot").first.wait_for(timeout=120_000)  # drawn after the last round
    session.detach()
    return view.locator(".ds-round").count(), sum(sizes)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        trace, models = long_trace(Path(scratch))
        trace.save(file := Path(scratch) / "long.json")
        page = watched_page(browser := launch_chromium(playwright))
        began = time.perf_counter()
        with serving() as server:
            open_tab(page, server, "explore")
            print(f"From launch to a drawn Explore tab: {time.perf_counter() - began:.1f} s")

            opens = []
            for _ in range(3):
                page.context.close()
                page = watched_page(browser)  # the same visit would come back with the file already open
                view = open_tab(page, server, "explore")
                page.wait_for_timeout(2000)
                upload(page, "Open a saved run…", file)
                began = time.perf_counter()
                page.wait_for_function("document.querySelector('#explore .ds-badge.is-file')")
                opens.append(time.perf_counter() - began)
            view.locator(".ds-plot").first.scroll_into_view_if_needed()
            view.locator(".ds-band").first.wait_for()
            view.locator(".ds-rounds").scroll_into_view_if_needed()
            page.wait_for_timeout(2000)
            steps = sorted(page.evaluate(_STEP) for _ in range(100))
            size = f"{len(trace.output_ids)} tokens, {len(trace.rounds)} rounds"
            size += f", {file.stat().st_size / 1e6:.1f} MB"
            print(f"{size}: opens in {median(opens):.2f} s, upload included")
            print(f"A step takes {median(steps):.0f} ms; 95 in 100 take under {steps[94]:.0f} ms")

            for tokens in (TOKENS // 8, TOKENS // 2, TOKENS):
                rounds, total = streamed_bytes(page, server, models, tokens)
                print(f"{rounds} rounds streamed {total / 1e6:.2f} MB: {total / rounds:,.0f} bytes a round")


if __name__ == "__main__":
    main()
