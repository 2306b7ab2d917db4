"""A report on 1,000 prompts of 256 tokens: its size, and how soon it opens.

    python -m benchmarks.report

Four real prompts are swept with two drafts, and their results are repeated, as only the sizes matter.
"""

import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

import app
from app.export.standalone import standalone_page
from app.tune.advice import concluded
from app.tune.plan import with_few_samples
from tests.browsing import launch_chromium, open_tab, serving, upload, watched_page

PROMPTS, TOKENS = 1000, 256
ASKED = [
    "Write a long story about a ferry captain.",
    "Explain in detail how a hash table works, with Python code.",
    "Give a full history of the bicycle.",
    "Write a long, step-by-step guide to baking bread.",
]


def large_report() -> app.Report:
    small = app.tune(ASKED, pairs=["smollm2-light"], drafts=["lookup"], max_new_tokens=TOKENS, checks=0)
    whole = [prompt for prompt in small.prompts if prompt.output_tokens == TOKENS]
    prompts = [
        whole[n % len(whole)].model_copy(update={"index": n, "id": str(n), "category": f"category {n % 10}"})
        for n in range(PROMPTS)
    ]
    return concluded(with_few_samples(small.model_copy(update={"prompts": prompts, "planned": PROMPTS})))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        report, file, exported = large_report(), Path(scratch, "report.json"), Path(scratch, "report.html")
        report.save(file)
        began = time.perf_counter()
        app.load(file)
        samples = sum(prompt.sample is not None for prompt in report.prompts)
        seconds = time.perf_counter() - began
        print(f"{file.stat().st_size / 1e6:.1f} MB, with {samples} samples; it loads in {seconds:.2f} s")
        page, opens = watched_page(launch_chromium(playwright)), []
        with serving() as server:
            for _ in range(3):
                open_tab(page, server, "tune")
                page.wait_for_timeout(2000)
                upload(page, "Open a saved report or prices…", file)
                began = time.perf_counter()
                page.get_by_text(f"The {PROMPTS:,} prompts").wait_for()
                opens.append(time.perf_counter() - began)
                page.evaluate("sessionStorage.clear()")
                page = watched_page(page.context.browser)
        print(f"It opens in the page in {median(opens):.2f} s, upload included")
        began = time.perf_counter()
        exported.write_text(standalone_page(report), encoding="utf-8")
        made = time.perf_counter()
        page.goto(exported.as_uri())
        page.get_by_text(f"The {PROMPTS:,} prompts").wait_for()
        size, opened = exported.stat().st_size / 1e6, time.perf_counter() - made
        print(f"Its export takes {made - began:.1f} s, has {size:.1f} MB, and opens in {opened:.2f} s")


if __name__ == "__main__":
    main()
