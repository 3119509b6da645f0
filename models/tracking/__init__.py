"""The heart's motion through the slice: with the beat, from tagged cines, and with the breath, from a navigator."""
