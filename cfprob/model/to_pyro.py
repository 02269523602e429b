"""A model run as a Pyro program.

Every variable is a site of its own name. A law with no parents is sampled there. A law with parents is computed from
a standard normal site, `<name>_noise`, which all of ChiRho's worlds therefore share.
"""

from __future__ import annotations

import warnings
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyro
import pyro.distributions as dist
import torch
from chirho.indexed.handlers import IndexPlatesMessenger
from chirho.indexed.ops import indices_of
from chirho.interventional.handlers import Interventions
from chirho.observational.handlers.condition import Observations
from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.runtime import _PYRO_STACK

from cfprob.errors import ModelError, QueryError, near_name
from cfprob.language.arrays import Array
from cfprob.model.distributions import Distribution
from cfprob.model.mechanisms import Equation, Law
from cfprob.model.noise import noise_shape, noise_site, realise, require_defined
from cfprob.model.variables import Variable

if TYPE_CHECKING:
    from cfprob.model.scm import SCM

__all__ = ["Handlers", "as_tensor", "computed", "require_coupling", "run_program"]

# A handler may also name sites of a larger program, so only a name this close to a variable counts as a slip.
MISSPELLING_LIKENESS = 0.8
# Values recorded in float32 by an earlier run of the same program agree to about this much.
REPLAY_ROUNDING = 1e-5


@dataclass
class Handlers:
    """What the handlers around this call ask for. Pyro itself drops any request that it cannot honour."""

    observed: dict[str, Any] = field(default_factory=dict)
    actions: dict[str, Any] = field(default_factory=dict)
    many_worlds: bool = False

    @staticmethod
    def active() -> Handlers:
        found = Handlers()
        for handler in reversed(_PYRO_STACK):
            if isinstance(handler, ConditionMessenger | Observations):
                data = handler.data
                if isinstance(data, pyro.poutine.Trace):
                    data = {name: site["value"] for name, site in data.nodes.items() if site["type"] == "sample"}
                found.observed.update(data)
            elif isinstance(handler, Interventions):
                found.actions.update(handler.actions)
            found.many_worlds |= isinstance(handler, IndexPlatesMessenger)
        return found

    def split(self, parents: Mapping[str, Array]) -> bool:
        """Whether these values differ from one world to another."""
        return self.many_worlds and any(indices_of(value) for value in parents.values())


class _Likelihood(dist.TorchDistribution):
    """A law that Pyro has no class for, at an observed site."""

    arg_constraints: dict[str, Any] = {}
    support = dist.constraints.real

    def __init__(self, law: Distribution) -> None:
        self.law = law
        super().__init__(as_tensor(law.from_noise(torch.zeros(()))).shape, validate_args=False)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> torch.Tensor:
        return self.law.from_noise(torch.randn(self.shape(sample_shape)))

    def log_prob(self, value: torch.Tensor) -> torch.Tensor:
        return self.law.log_prob(value)


def as_tensor(value: Array, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Tensors are left as they are. Anything else takes `dtype`, or torch's default."""
    return value if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=dtype or torch.get_default_dtype())


def computed(variable: Variable, parents: Mapping[str, Array], noise: Array | None) -> Array:
    """The value that a variable's parents and noise give it."""
    if isinstance(variable.mechanism, Equation):
        return variable.mechanism.evaluate(parents)
    assert isinstance(variable.mechanism, Law)
    return realise(variable.mechanism.given(parents), noise, variable.coupling, variable.domain)


def require_coupling(variable: Variable) -> None:
    if isinstance(variable.mechanism, Law) and variable.coupling is None:
        raise ModelError(
            f"the law of {variable.name!r} does not say how one case responds in two worlds; add "
            f"'assume {variable.name} has rank noise', write it as an equation, or let cfprob.ask bound the answer"
        )


def run_program(model: SCM) -> dict[str, torch.Tensor]:
    """Run the model under whatever handlers are active. A label's value is its position in the domain."""
    handlers = Handlers.active()
    _check_names(model, handlers)
    values: dict[str, torch.Tensor] = {}
    for name, variable in model.variables.items():
        parents = {parent: values[parent] for parent in variable.parents}
        if variable.mechanism is None:
            values[name] = _forced_site(name, handlers)
        elif isinstance(variable.mechanism, Law):
            values[name] = _law_site(variable, parents, handlers, noise_site(name, model.variables))
        else:
            values[name] = _computed_site(variable, parents, None, handlers)
    return values


def _check_names(model: SCM, handlers: Handlers) -> None:
    asked = [name for name in (*handlers.observed, *handlers.actions) if name not in model.variables]
    noise_sites: Container[str] = {noise_site(name, model.variables) for name in model.variables} if asked else ()
    for name in (name for name in asked if name not in noise_sites):
        if meant := near_name(name, model.variables, MISSPELLING_LIKENESS):
            raise QueryError(f"no variable {name!r} in the model; did you mean {meant!r}?")
        warnings.warn(f"the model has no site {name!r}, so setting or observing it has no effect there", stacklevel=4)


def _forced_site(name: str, handlers: Handlers) -> torch.Tensor:
    """An unknown mechanism is not needed where `do` replaces it in the only world."""
    action = handlers.actions.get(name)
    if action is None or callable(action) or handlers.many_worlds:
        raise ModelError(f"cannot run the model: the mechanism of {name!r} is unknown; state it, or fit the model")
    return as_tensor(pyro.deterministic(name, torch.zeros(()), event_dim=0))


def _law_site(variable: Variable, parents: dict[str, Array], handlers: Handlers, noise_name: str) -> torch.Tensor:
    assert isinstance(variable.mechanism, Law)
    name, split = variable.name, handlers.split(parents)
    if split:
        require_coupling(variable)
    if name in handlers.observed and noise_name not in handlers.observed and not split:
        law = variable.mechanism.given(parents)
        return as_tensor(pyro.sample(name, law.to_pyro() or _Likelihood(law)))
    if not parents and (own := variable.mechanism.given({}).to_pyro()) is not None:
        if noise_name in handlers.observed or noise_name in handlers.actions:
            raise QueryError(f"there is no site {noise_name!r}: {name!r} has no parents, so it is its own noise site")
        return as_tensor(pyro.sample(name, own))
    shape = noise_shape(variable.coupling, variable.domain)
    noise = pyro.sample(noise_name, dist.Normal(0.0, 1.0).expand(shape).to_event(len(shape)))
    if split and name in handlers.observed and noise_name not in handlers.observed:
        raise _clamps_every_world(name)
    return _computed_site(variable, parents, noise, handlers)


def _computed_site(variable: Variable, parents: dict[str, Array], noise: Array, handlers: Handlers) -> torch.Tensor:
    name, value = variable.name, as_tensor(computed(variable, parents, noise))
    if value.isnan().any():
        require_defined(name, value.detach().numpy(), {key: array.detach().numpy() for key, array in parents.items()})
    if name not in handlers.observed:
        return as_tensor(pyro.deterministic(name, value, event_dim=0))
    if handlers.split(parents):
        raise _clamps_every_world(name)
    seen = as_tensor(handlers.observed[name]).to(value.dtype)
    agrees = torch.isclose(value, seen, rtol=REPLAY_ROUNDING, atol=REPLAY_ROUNDING)
    if variable.domain.discrete:
        agrees &= (value - seen).abs() < 0.5
    elif not agrees.all():
        raise QueryError(
            f"{name!r} is computed from its causes, so no draw would ever equal the value that it is conditioned on; "
            "use cfprob.abduce or cfprob.twin_world, which solve for the noise"
        )
    # Pyro masks a deterministic site, so this factor is what makes the evidence count.
    pyro.factor(f"{name}_evidence", agrees.to(value.dtype).log(), has_rsample=False)
    return as_tensor(pyro.deterministic(name, value, event_dim=0))


def _clamps_every_world(name: str) -> QueryError:
    return QueryError(
        f"conditioning on {name!r} under a counterfactual handler would fix it in every world; "
        "use cfprob.twin_world(model, do=..., evidence=...), which conditions the factual world alone"
    )
