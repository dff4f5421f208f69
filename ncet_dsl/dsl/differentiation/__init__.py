"""Automatic differentiation from `Ref`s to `Ref`s: one rule for each operator serves both modes."""
