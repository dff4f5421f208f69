"""Programs whose errors cover every float32 execution of a graph."""
