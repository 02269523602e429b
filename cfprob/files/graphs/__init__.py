"""Causal graphs: dagitty, DOT and GML."""
