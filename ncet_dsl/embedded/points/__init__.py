"""Finding feasible points through the true networks, and keeping the best."""
