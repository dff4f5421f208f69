"""One instance of `ncet-dsl verify`: reading it, deciding it, and writing its answer."""
