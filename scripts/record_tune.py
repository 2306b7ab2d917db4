"""Remakes the report that the Tune tab opens on."""

import app
from app.web.recordings import recording_path


def record() -> None:
    pairs = ["smollm2", "smollm2-360m", "smollm2-lookup"]
    report = app.tune(pairs=pairs, max_new_tokens=32, checks=6, max_batch=16)
    report.save(recording_path("tune", "drafts"))
    print("tune/drafts.json")
