"""Whether a corrected series and its maps can be used."""
