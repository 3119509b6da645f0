"""The shipped chains. Each is a module with its record, and the Gadgetron XML of the same name."""
