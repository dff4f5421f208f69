"""What every numerical part shares: rounding bounds, deadlines and one optimiser."""
