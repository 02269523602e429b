"""The candidates for what to do next: studies to run, and assumptions to make."""
