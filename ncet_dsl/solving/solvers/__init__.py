"""Adapters for HiGHS, SCIP and Gurobi, behind one checked call.

Describe the problem as a `task.Task` (always a maximisation) and call
`run.run_solver(task, Settings(deadline=...))`. It gives a `task.Outcome` and does not raise when
the solver fails. Deadlines are values of `time.monotonic()`.
"""
