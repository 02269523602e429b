"""Bounds on finite models, by linear and polynomial programs over response types. `docs/bounds.md` gives the method."""

from cfprob.identifiability.programs.bounding import find_bounds
from cfprob.identifiability.programs.checking import check_knowledge
from cfprob.identifiability.programs.twins import widths_after

__all__ = ["check_knowledge", "find_bounds", "widths_after"]
