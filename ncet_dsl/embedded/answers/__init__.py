"""What comes with an answer: dual values, the cause of "infeasible", and the problem as a file."""
