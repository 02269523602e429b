"""Suites that test whether a reasoner abduces, and abstains when it should."""
