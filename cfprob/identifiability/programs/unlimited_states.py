"""Outer bounds from reading hidden finite variables as having any number of states, which makes a table linear.

A relaxation that is solved to the end often says more than the exact program does when it is stopped early.
"""

from __future__ import annotations

import math
from contextlib import suppress

from cfprob.errors import CfprobError
from cfprob.findings import Interval
from cfprob.identifiability.programs.expansion import Expander, NotFinite
from cfprob.identifiability.programs.knowledge import gather
from cfprob.identifiability.programs.linear import Infeasible
from cfprob.identifiability.programs.objective import objective_of
from cfprob.identifiability.programs.search import Search, open_search
from cfprob.identifiability.programs.structure import Structure
from cfprob.inference.questions import Question

__all__ = ["bounds_with_any_states"]

WORK_SHARE = 0.1


def bounds_with_any_states(question: Question, search: Search) -> Interval:
    structure, unknowns, budget = search.knowledge.structure, search.knowledge.unknowns, search.solver.budget
    used = structure.free.intersection(unknowns.slots[s].variable for s in unknowns.slots_of(search.solver.indices))
    hidden = {name for name in used if structure.model.variables[name].hidden}
    # Two readings would move a sample that does not fit to two different tables.
    if hidden and not search.deviance:
        with suppress(CfprobError, NotFinite, Infeasible):
            expander = Expander(Structure(structure.model, structure.projected | hidden), budget)
            objective = objective_of(expander, question)
            plain = open_search(question, gather(expander, question.tables), objective, budget)
            if not plain.deviance:
                plain.solver.node_share = WORK_SHARE
                lower, upper = plain.solver.extremes(objective)
                return lower.bound, upper.bound
    return -math.inf, math.inf
