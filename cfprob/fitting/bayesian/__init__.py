"""Bayesian fitting of `param` lines and of Pyro functions."""

from cfprob.fitting.bayesian.learning import fit_parameters, restore

__all__ = ["fit_parameters", "restore"]
