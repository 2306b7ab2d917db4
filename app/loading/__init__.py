"""Finds, checks and loads real models, and pairs them for the engine."""
