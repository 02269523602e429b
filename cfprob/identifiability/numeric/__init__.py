"""Bounds for a numeric outcome whose mechanism or coupling is unknown."""

from cfprob.identifiability.numeric.bounding import bound_numeric, outcome_interval

__all__ = ["bound_numeric", "outcome_interval"]
