"""Online and groupwise registration."""
