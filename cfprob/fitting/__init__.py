"""Learning mechanisms from data."""
