"""The sparse mixed-integer model of a program, and its CVXPY form."""
