"""Pure shape rules, shared by the builder and the mypy plugin."""
