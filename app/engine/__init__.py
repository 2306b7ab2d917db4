"""Speculative decoding itself. Start reading at `round.py`."""
