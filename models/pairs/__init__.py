"""Maps that need two scans of one slice: ECV and the flow reserve."""
