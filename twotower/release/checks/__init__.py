"""The gate's checks. Each is a function that returns a `Check`, and `release.gate` calls them."""
