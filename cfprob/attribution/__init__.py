"""Root causes, actual causes and the paths of an effect."""

from cfprob.attribution.causes import ActualCause, actual_causes
from cfprob.attribution.paths import PathEffects, path_effects
from cfprob.attribution.shapley import Attribution, attribute_outcome

__all__ = ["ActualCause", "Attribution", "PathEffects", "actual_causes", "attribute_outcome", "path_effects"]
