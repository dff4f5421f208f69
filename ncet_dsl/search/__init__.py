"""The one search behind verification and optimisation: attacks, branch and bound, a MILP."""
