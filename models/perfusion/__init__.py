"""Flow, factors and enhancement from an aligned first pass."""
