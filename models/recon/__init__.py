"""Cartesian reconstruction with GRAPPA."""
