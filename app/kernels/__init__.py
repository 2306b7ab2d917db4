"""Ways to run a model. Each implements the engine's `Decoder`."""
