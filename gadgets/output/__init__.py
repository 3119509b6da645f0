"""The stages that turn results into MRD images."""
