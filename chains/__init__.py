"""The Gadgetron chains. Each names its pipeline and settings in the configuration of its external node."""
