"""Accuracy, speed and memory beside the rivals. Run `make benchmark`, or `make benchmark ONLY="speed server"`."""
