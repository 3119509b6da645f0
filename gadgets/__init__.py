"""Stream stages, and the edge that feeds them: MRD records, sockets, files and the Gadgetron entry point."""
