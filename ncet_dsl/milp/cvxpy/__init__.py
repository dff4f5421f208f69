"""An encoded program as CVXPY variables and constraints."""
