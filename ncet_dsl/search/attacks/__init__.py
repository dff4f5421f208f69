"""Ways to find good points. They prove nothing."""
