"""The scanner: sequences, coils and sampling."""
