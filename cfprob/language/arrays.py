"""One body of numerical code serves NumPy arrays and torch tensors, which share most function names."""

import sys
from typing import Any

import numpy as np

__all__ = ["Array", "aligned", "namespace", "special"]

Array = Any
"""A float, a NumPy array or a torch tensor."""


def namespace(*values: Array) -> Any:
    """`torch` if any value is a tensor, and otherwise `numpy`. It never imports torch."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and any(isinstance(value, torch.Tensor) for value in values) else np


def special(xp: Any) -> Any:
    """The special functions that go with a namespace."""
    if xp is not np:
        return xp.special
    import scipy.special

    return scipy.special


def aligned(*values: Array) -> tuple[Any, list[Array]]:
    """The namespace, and the values as floating-point arrays of it."""
    xp = namespace(*values)
    if xp is np:
        return np, [np.asarray(value, dtype=float) for value in values]
    dtypes = {value.dtype for value in values if isinstance(value, xp.Tensor) and value.is_floating_point()}
    dtype = xp.float64 if xp.float64 in dtypes else xp.get_default_dtype()
    return xp, [value.to(dtype) if isinstance(value, xp.Tensor) else xp.tensor(value, dtype=dtype) for value in values]
