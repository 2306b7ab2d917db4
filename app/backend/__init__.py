"""Finds, checks, loads and runs real models."""
