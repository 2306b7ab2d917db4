"""Trained heads: drafts that read the target's hidden states. Each implements the engine's `Head`."""
