"""MRD itself: its records, header, clock and wire format, with the limits and errors of a scan."""
