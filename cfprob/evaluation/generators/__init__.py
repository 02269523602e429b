"""One generator for each suite. Each turns a seed into items whose answers come from the oracle."""
