"""The motion of the ventricle through the slice, from tagged cines."""
