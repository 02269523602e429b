"""Identification formulas: derived from the graph, simplified, printed, and evaluated on tables."""
