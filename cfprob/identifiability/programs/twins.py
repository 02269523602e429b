"""Programs over two copies of a model: how far apart can two answers be, when both copies give the same results?"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from cfprob.errors import TooLarge
from cfprob.identifiability.programs.expansion import NotFinite
from cfprob.identifiability.programs.factors import Arm
from cfprob.identifiability.programs.knowledge import Knowledge, possible
from cfprob.identifiability.programs.linear import Infeasible
from cfprob.identifiability.programs.objective import Objective
from cfprob.identifiability.programs.polynomials import (
    Polynomial,
    Ratio,
    combine,
    degree,
    renamed,
    substitute,
    unknown,
    unknowns_in,
    value_at,
)
from cfprob.identifiability.programs.program import Budget, Constraint, Point, Program
from cfprob.identifiability.programs.search import compile_question, open_search
from cfprob.identifiability.programs.solving import Solver
from cfprob.identifiability.programs.tables import TableReader
from cfprob.inference import questions
from cfprob.inference.options import Options
from cfprob.language import trees

__all__ = ["determined_for_any_table", "widths_after"]

# A table is imagined in full up to this many cells.
MAX_CELLS = 4096
# Two copies whose answers differ by no more than this, where the largest coefficient is 1, agree.
SAME = 1e-8
# Ranking asks for many widths, to few digits.
WORK_SHARE = 0.02
GAP = 1e-4
RESULTS_TRIED = 8
TYPICAL_CORNERS = 8


def _full_arm(knowledge: Knowledge, arm: Arm) -> Arm | None:
    """The arm with one case in every cell."""
    domains = [knowledge.structure.model.variables[name].domain for name in arm.columns]
    if math.prod(domain.size for domain in domains) > MAX_CELLS:
        return None
    grids = np.meshgrid(*(domain.codes for domain in domains), indexing="ij")
    columns = {name: grid.ravel() for name, grid in zip(arm.columns, grids, strict=True)}
    return replace(arm, columns=columns, weights=np.ones(grids[0].size))


def _doubled(
    program: Program, shared: Sequence[Polynomial], used: Iterable[Polynomial]
) -> tuple[Program, dict[int, int]]:
    twin = {index: program.unknowns.twin(index) for index in program.mentioned([*shared, *used])}
    second = [replace(row, polynomial=renamed(row.polynomial, twin), stratum=None) for row in program.constraints]
    agree = [Constraint(combine([(1, part), (-1, renamed(part, twin))]), 0, 0, "the copies") for part in shared]
    return program.with_constraints([*program.constraints, *second, *agree]), twin


def determined_for_any_table(knowledge: Knowledge, objective: Objective, budget: Budget) -> bool:
    """Whether the query would have one value whatever the samples had held. It errs only by saying no."""
    shared = []
    for arm in (arm for arm in knowledge.arms if arm.sampled):
        usable = arm.over([name for name in arm.columns if arm.missing_at_random or name not in arm.incomplete])
        if usable.columns and (full := _full_arm(knowledge, usable) or not usable.incomplete and usable):
            rows = TableReader(knowledge.expander, full).constraints()
            shared += [
                row.polynomial for row in rows if row.sampled and row.scale is None and degree(row.polynomial) == 1
            ]
    objective = objective.substituted({})
    exact = knowledge.with_constraints(row for row in knowledge.constraints if not row.sampled)
    program, pins = exact.program([*objective.polynomials, *shared])[0].presolved()
    objective = objective.substituted(pins)
    equations = [row.polynomial for row in program.constraints if degree(row.polynomial) > 1 and row.low == row.high]
    program = program.with_constraints(row for row in program.constraints if degree(row.polynomial) <= 1)
    plain = {index for part in shared if len(part) == 1 for index in unknowns_in([part])}
    plain.update(_coupled_atoms(knowledge, plain | set(pins)))
    shared += [unknown(index) for index in plain]
    # A product is determined if it is whatever values its determined factors have, so typical ones stand for them.
    factors = unknowns_in({m: 1.0 for m in part if len(m) > 1} for part in (*objective.polynomials, *equations))
    typical = _typical_values(program, factors, budget)
    generic = {index: typical[index] for index in factors if index in plain}
    shared += [form for part in equations if degree(form := substitute(part, generic)) == 1]

    @cache
    def twins() -> tuple[Solver, dict[int, int]]:
        doubled, twin = _doubled(program, shared, objective.polynomials)
        return Solver(doubled, [unknown(index) for pair in twin.items() for index in pair], budget), twin

    def agrees(form: Polynomial) -> bool:
        if not degree(form := substitute(form, dict.fromkeys(plain, 1.0))):
            return True
        (solver, twin), scale = twins(), 1 / max(abs(value) for monomial, value in form.items() if monomial)
        return solver.minimise(Objective.of(combine([(scale, form), (-scale, renamed(form, twin))]))).bound > -SAME

    with suppress(Infeasible):
        reduced = objective.substituted(generic)
        if any(degree(part) > 1 for part in reduced.polynomials):
            known = [index for index in factors if index not in plain and agrees(unknown(index))]
            reduced = reduced.substituted({index: typical[index] for index in known})
        ratio = reduced.as_ratio(1)
        parts = [ratio.top, ratio.bottom] if ratio else reduced.polynomials
        if all(degree(part) <= 1 and agrees(part) for part in parts):
            return True
        rows = [*program.constraints, *(possible(term.bottom, "") for term in objective.terms)]
        lower, upper = Solver(program.with_constraints(rows), objective.polynomials, budget, GAP, WORK_SHARE).extremes(
            objective
        )
        return upper.bound - lower.bound <= SAME
    return False


def _typical_values(program: Program, indices: Sequence[int], budget: Budget) -> dict[int, float]:
    """The values in a random model in which each of these unknowns is positive, if it can be."""
    if not indices:
        return {}
    search, rng = Solver(program, list(map(unknown, indices)), budget).linear, np.random.default_rng(budget.seed)
    corners = [search.minimise({(index,): rng.normal() for index in indices}).point for _ in range(TYPICAL_CORNERS)]
    for index in indices:
        if all(corner and corner.values[index] <= SAME for corner in corners):
            corners.append(search.minimise({(index,): -1.0}).point)
    if not (found := [corner for corner in corners if corner]):
        raise TooLarge("no model was found within the budget")
    return Point.blend(found, rng.dirichlet(np.full(len(found), 5.0)).tolist()).values


def _coupled_atoms(knowledge: Knowledge, known: set[int]) -> list[int]:
    """The atoms that a known coupling makes a function of these."""
    unknowns, structure, found = knowledge.unknowns, knowledge.structure, []
    for atom, pattern in list(unknowns.patterns.items()):
        slot = unknowns.slots[pattern[0][0]]
        if structure.coupling(slot.variable) and len(structure.district[slot.variable]) == 1:
            margins = (unknowns.atom([(own, value)]) for own, _ in pattern for value in range(slot.size))
            found += [atom] if known.issuperset(margins) else []
    return found


def widths_after(
    question: questions.Question,
    options: Options,
    forced: Mapping[str, float] | Sequence[Mapping[str, float]],
    measured: Sequence[str],
) -> tuple[float, float] | None:
    """The width of the bounds once the joint law of `measured` is known in each arm of an experiment.

    Args:
        forced: The code that each variable is set to, or one such mapping for each arm.

    Returns:
        A width that no result can exceed, and the least over the results tried, which are corners of what is possible.
        `None` where a variable is not finite or the program is too large.
    """
    budget = Budget(options)
    with suppress(NotFinite, TooLarge, Infeasible):
        knowledge, objective = compile_question(question, budget)
        knowledge = replace(knowledge, thorough=False)
        cells = _experiment_cells(knowledge, [forced] if isinstance(forced, Mapping) else forced, measured)
        solver = open_search(question, knowledge, objective, budget, cells).solver
        solver.gap, solver.node_share = GAP, WORK_SHARE
        ends = solver.extremes(objective)
        objective, cells = objective.substituted(solver.pins), [substitute(cell, solver.pins) for cell in cells]
        cells = [cell for cell in cells if degree(cell)]
        widest = min(ends[1].bound - ends[0].bound, _greatest_gap(solver, objective, cells))
        best, rng = widest, np.random.default_rng(options.seed)
        for attempt in range(RESULTS_TRIED if solver.program.linear and objective.as_ratio(1) else 2):
            leaning = Objective.of(combine((rng.normal(), cell) for cell in cells if degree(cell) == 1))
            point = ends[attempt].point if attempt < 2 else solver.minimise(leaning).point
            if best > SAME and point:
                with suppress(Infeasible):
                    best = min(best, _width_given(solver, objective, cells, point.values))
        return max(widest, 0.0), max(best, 0.0)
    return None


def _experiment_cells(
    knowledge: Knowledge, arms: Sequence[Mapping[str, float]], measured: Sequence[str]
) -> list[Polynomial]:
    if not knowledge.structure.projected.isdisjoint([*measured, *(name for arm in arms for name in arm)]):
        raise NotFinite
    cells = []
    for forced in arms:
        if names := [name for name in measured if name not in forced]:
            arm = _full_arm(
                knowledge, Arm("the experiment", dict.fromkeys(names, np.empty(0)), np.empty(0), False, forced)
            )
            if arm is None:
                raise TooLarge("the experiment has too many cells")
            cells += TableReader(knowledge.expander, arm).joint_cells()
    return cells


def _greatest_gap(solver: Solver, objective: Objective, cells: Sequence[Polynomial]) -> float:
    program, twin = _doubled(solver.program, cells, objective.polynomials)
    second = tuple(Ratio(renamed(term.top, twin), renamed(term.bottom, twin)) for term in objective.terms)
    shifted = trees.substitute(objective.formula, lambda name: trees.Name(str(int(name.name) + len(second))))
    formula = trees.Operation("+", (objective.formula, trees.Operation("neg", (shifted,))))
    limits = (objective.range[0] - objective.range[1], math.inf)
    gap = Objective(formula, objective.terms + second, limits, objective.term_ranges * 2)
    return -Solver(program, gap.polynomials, solver.budget, GAP, WORK_SHARE).minimise(gap).bound


def _width_given(
    solver: Solver, objective: Objective, cells: Sequence[Polynomial], values: Mapping[int, float]
) -> float:
    results = [Constraint(cell, share := value_at(cell, values), share, "the experiment") for cell in cells]
    program = solver.program.with_constraints([*solver.program.constraints, *results])
    lower, upper = Solver(program, objective.polynomials, solver.budget, GAP, WORK_SHARE).extremes(objective)
    return upper.bound - lower.bound
