"""The model as the importer calls it: its inputs, its outputs and its state."""
