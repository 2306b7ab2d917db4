"""CPU kernels, compiled by numba, that read the weights as stored and compute in float32."""
