"""Questions in words or code, turned into a model and a query."""
