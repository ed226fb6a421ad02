"""Facts about the Poplar SDK, releases 3.1 to 3.4, and its view of a set of options."""
