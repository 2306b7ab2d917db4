"""Figures derived from traces: summaries, formulas, replay and comparison."""
