"""Verdicts, bounds, witnesses and experiments, for when a mechanism or coupling is unknown."""
