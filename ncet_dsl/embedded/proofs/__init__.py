"""Proving a bound: tightening, the MILP, and branch and bound over the free variables."""
