"""Tests of the tables and `assume` lines against the model, whichever method goes on to answer."""

from collections.abc import Sequence

from cfprob.identifiability.programs.expansion import Expander
from cfprob.identifiability.programs.knowledge import gather
from cfprob.identifiability.programs.program import Budget
from cfprob.identifiability.programs.reconciling import reconcile
from cfprob.identifiability.programs.structure import Structure
from cfprob.inference.options import Options
from cfprob.model.observations import Observations
from cfprob.model.scm import SCM

__all__ = ["check_knowledge"]

# The check runs before every answer, so it gets a small part of the budget.
WORK_SHARE = 0.05


def check_knowledge(model: SCM, tables: Sequence[Observations], options: Options) -> tuple[str, ...]:
    """Warnings about misfits that chance explains.

    Raises:
        ModelRefuted: No model fits the knowledge, even allowing for sampling error.
    """
    if not tables and not model.assumptions:
        return ()
    budget = Budget(options, WORK_SHARE)
    knowledge = gather(Expander(Structure(model), budget), tables)
    return reconcile(knowledge, budget, quick=True).warnings
