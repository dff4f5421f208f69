"""The master problem: the user's own part, compiled and scaled, and the networks in it."""
