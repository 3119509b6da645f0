"""What a simulated scan really shows, and the errors of results against it."""
