"""B-spline deformations, their penalty, their solver, and resampling under them."""
