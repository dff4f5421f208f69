"""The MILP as a complete method of the portfolio."""
