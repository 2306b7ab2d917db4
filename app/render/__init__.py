"""Turns results into plots, pages and terminal output."""
