"""A user's own Pyro function, recovered as a model."""

from cfprob.model.from_pyro.recovery import RecoveredSCM, recover

__all__ = ["RecoveredSCM", "recover"]
