"""Clients for llama.cpp, vLLM and SGLang. `connect` is the way in."""
