"""The report of `mr`."""
