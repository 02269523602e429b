"""Bounds for a numeric outcome whose mechanism or coupling is unknown."""

from cfprob.identifiability.numeric.bounding import bound_many_levels, bound_numeric, needs_bins, outcome_interval

__all__ = ["bound_many_levels", "bound_numeric", "needs_bins", "outcome_interval"]
