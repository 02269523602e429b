"""Bayesian networks: BIF, Hugin NET, XMLBIF and XDSL."""
