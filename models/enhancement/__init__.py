"""Late enhancement: repeated single shots, their phase, and their reference frames."""
