"""Sparse linear maps, which autograd lacks."""

from typing import Any

import numpy as np
from autograd.extend import defvjp, primitive


@primitive
def product(matrix: Any, values: Any) -> Any:
    """Returns the product of a constant sparse matrix and an array."""
    return matrix @ values


@primitive
def sum_into(indices: np.ndarray, values: Any, count: int) -> Any:
    """Returns the scatter-add of `values` into `count` bins. `indices` has the same shape."""
    return np.bincount(indices.ravel(), values.ravel(), count).astype(float)


@primitive
def gathered(rows: Any, indices: np.ndarray) -> Any:
    """Returns `rows[indices]` of a matrix. Its VJP is far faster than autograd's own."""
    return np.take(rows, indices, axis=0)


def _scattered(grad: np.ndarray, indices: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    columns = grad.reshape(indices.size, shape[1]).T
    return np.column_stack([np.bincount(indices.ravel(), each, shape[0]) for each in columns]) * 1.0


@primitive
def replaced(array: Any, indices: np.ndarray, values: Any) -> Any:
    """Returns a copy with `values` at the flat `indices`."""
    copy = np.array(array, dtype=float)
    np.put(copy, indices, values)
    return copy


defvjp(product, None, lambda _, matrix, values: lambda grad: matrix.T @ grad)
defvjp(sum_into, None, lambda _, indices, values, count: lambda grad: grad[indices])
defvjp(gathered, lambda _, rows, indices: lambda grad: _scattered(grad, indices, rows.shape))
defvjp(
    replaced,
    lambda _, array, indices, values: lambda grad: replaced(grad, indices, 0.0),
    None,
    lambda _, array, indices, values: lambda grad: np.take(grad, indices),
)
