"""Why an operation is refused, where it is in the model, and the error that lists them all."""
