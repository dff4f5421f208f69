"""Search, solver adapters, results, properties and verdicts."""
