"""Where the source model, which rounds, can give infinity or NaN while its graph does not."""
