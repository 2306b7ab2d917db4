"""Short passes replayed as CUDA graphs over a static KV cache."""
