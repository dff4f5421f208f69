"""Adapters for HiGHS, SCIP and Gurobi, behind one checked call.

Describe the problem as a `SparseModel` (always a maximisation) and call
`run.run_solver(model, Settings(deadline=...))`. It gives an `Outcome` and does not raise when
the solver fails.
"""
