"""How the two scans of a pair find each other, and the stages that map them."""
