"""Tiny heads in their published layouts, and the logits that their authors' code gives for them."""
