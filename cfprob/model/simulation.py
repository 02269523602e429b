"""Drawing cases from a model."""

from collections.abc import Mapping

import numpy as np

from cfprob.errors import ModelError, QueryError, TooLarge
from cfprob.language.trees import MAX_EXACT
from cfprob.model.domains import Domain
from cfprob.model.mechanisms import Equation, Law
from cfprob.model.noise import noise_shape, realise, require_defined
from cfprob.model.variables import Variable

__all__ = ["decoded", "simulate"]

# Eight gigabytes of codes.
MAX_CELLS = 1_000_000_000


def simulate(variables: Mapping[str, Variable], count: int, seed: int | None) -> dict[str, np.ndarray]:
    """The codes of every variable in `count` cases, which share one draw of each parameter."""
    if not isinstance(count, int | np.integer) or count < 0:
        raise QueryError(f"the number of cases is a whole number of at least 0, not {count!r}")
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise QueryError(f"seed is a whole number of at least 0, not {seed!r}")
    if int(count) * len(variables) > MAX_CELLS:
        raise TooLarge(f"{count:,} cases of {len(variables):,} variables are over the limit of {MAX_CELLS:,} cells")
    rng = np.random.default_rng(seed)
    columns: dict[str, np.ndarray] = {}
    for name, variable in variables.items():
        parents = {parent: columns[parent] for parent in variable.parents}
        if isinstance(variable.mechanism, Equation):
            values = variable.mechanism.evaluate(parents)
        elif isinstance(variable.mechanism, Law):
            shape = (1 if variable.parameter else count, *noise_shape(variable.coupling, variable.domain))
            noise = rng.standard_normal(shape)
            values = realise(variable.mechanism.given(parents), noise, variable.coupling, variable.domain)
        else:
            raise ModelError(f"cannot sample: the mechanism of {name!r} is unknown; state it, or fit the model first")
        require_defined(name, values, parents)
        if (
            variable.domain_origin == "declared"
            and variable.domain.discrete
            and isinstance(variable.mechanism, Equation)
        ):
            for stray in np.ravel(values)[~np.ravel(variable.domain.contains(values))][:1]:
                raise ModelError(f"{name!r} can be {stray:g}, outside its declared domain {variable.domain}")
        columns[name] = np.broadcast_to(np.asarray(values, dtype=float), (count,))
    return columns


def decoded(codes: np.ndarray, domain: Domain) -> np.ndarray:
    """A column of codes as the user writes its values."""
    if domain.labels is not None:
        return np.array(domain.labels, dtype=object)[codes.astype(np.intp)]
    return codes.astype(np.int64) if domain.integer and np.abs(codes).max(initial=0) < MAX_EXACT else codes.copy()
