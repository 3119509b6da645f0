"""The stages that make maps from refined slices."""
