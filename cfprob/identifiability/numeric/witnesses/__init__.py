"""Fully specified models that reach the bounds on a numeric outcome."""

from cfprob.identifiability.numeric.witnesses.reaching import with_witnesses

__all__ = ["with_witnesses"]
