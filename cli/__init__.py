"""The command line, and the folder of results that it writes."""
