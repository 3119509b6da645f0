"""Arrays, kernels, geometry, low rank and PLSR: what every other part of the numerics builds on."""
