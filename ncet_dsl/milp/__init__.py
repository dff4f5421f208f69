"""The mixed-integer model of a program: sparse form, LP tightening and CVXPY form."""
