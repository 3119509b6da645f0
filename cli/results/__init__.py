"""The result folder and what is written into it."""
