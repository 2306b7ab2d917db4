"""Sweeps that a test stops half way."""

from contextlib import closing

from app.runs.jobs import shared_pool
from app.tune.job import tune_job
from app.tune.saving import ReportFile
from app.tune.sweep import Swept, prompts_of, sweep_of


def interrupted(prompts, out, after, *, target, drafts, checks=0, template_options=None, **settings):
    """Saves the first prompts without text, and returns the last event."""
    sweep = sweep_of(
        target, drafts, prompts_of(prompts), settings, checks=checks, template_options=template_options
    )
    report_file = ReportFile(sweep, out, prompt_text=False)
    with closing(tune_job(report_file.sweep, shared_pool())) as events:
        for event in events:
            report_file.add(event)
            if isinstance(event, Swept) and len(event.report.prompts) == after:
                break
    report_file.close()
    return event
