"""From a program and proven bounds to a sparse mixed-integer model. Nothing here needs CVXPY."""
