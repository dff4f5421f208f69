"""Running parts of a search in other processes or on other machines."""
