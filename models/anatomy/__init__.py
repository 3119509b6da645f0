"""Where the heart is, and the parts of its wall."""
