"""Relaxation maps from aligned frames."""
