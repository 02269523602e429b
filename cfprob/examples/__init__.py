"""The demo's models and tables."""
