"""`nd.solve`: the user's own CVXPY problem, with networks in it. Start at `driver`."""
