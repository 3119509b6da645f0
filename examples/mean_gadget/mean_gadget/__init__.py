"""An example of a package that adds a chain to Stillheart."""
