"""Scalar expressions and their reverse-mode derivatives.

Vectors and matrices are NumPy arrays of these, so a formula is written as it would be in NumPy.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, count
from typing import Any

import numpy as np

from taichi_sim.errors import Error

Scalar = Any
"""A `Node` or a plain number."""
Vector = np.ndarray
Matrix = np.ndarray

_births = count()


class SecondDerivativeError(Error):
    def __str__(self) -> str:
        return (
            "principal strains and the corotated stretch have a first derivative only. Write the "
            "stress itself, and not the gradient of an energy."
        )


def _method(function: Callable[[Scalar, Scalar], Scalar], reflected: bool = False) -> Any:
    def method(self: Scalar, other: Scalar) -> Scalar:
        if isinstance(other, np.ndarray):
            return NotImplemented  # NumPy then applies the operation to each entry
        return function(other, self) if reflected else function(self, other)

    return method


def _is(value: Scalar, number: float) -> bool:
    return not isinstance(value, Node) and value == number


def _add(a: Scalar, b: Scalar) -> Scalar:
    return b if _is(a, 0) else a if _is(b, 0) else Node("add", a, b)


def _subtract(a: Scalar, b: Scalar) -> Scalar:
    return -b if _is(a, 0) else a if _is(b, 0) else Node("subtract", a, b)


def _multiply(a: Scalar, b: Scalar) -> Scalar:
    if _is(a, 0) or _is(b, 0):
        return 0.0
    return b if _is(a, 1) else a if _is(b, 1) else Node("multiply", a, b)


def _divide(a: Scalar, b: Scalar) -> Scalar:
    return 0.0 if _is(a, 0) else Node("divide", a, b)


def _less(a: Scalar, b: Scalar) -> Scalar:
    return Node("less", a, b)


def _function(name: str) -> Callable[[Scalar], Scalar]:
    def function(x: Scalar) -> Scalar:
        if isinstance(x, np.ndarray):
            return each(function, x)
        return Node(name, x) if isinstance(x, Node) else getattr(math, name)(x)

    return function


FUNCTIONS = ("sqrt", "log", "exp", "sin", "cos")
sqrt, log, exp, sin, cos = map(_function, FUNCTIONS)


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    if isinstance(exponent, Node) or exponent != round(exponent):
        return exp(exponent * log(base))
    product = math.prod([base] * abs(round(exponent)), start=1.0)
    return product if exponent >= 0 else 1 / product


class Node:
    """A symbolic scalar: an operation on operands. `birth` sorts nodes topologically."""

    __slots__ = ("birth", "operands", "operation")

    def __init__(self, operation: str, *operands: Scalar) -> None:
        self.operation = operation
        self.operands = operands
        self.birth = next(_births)

    __add__, __radd__ = _method(_add), _method(_add, reflected=True)
    __sub__, __rsub__ = _method(_subtract), _method(_subtract, reflected=True)
    __mul__, __rmul__ = _method(_multiply), _method(_multiply, reflected=True)
    __truediv__, __rtruediv__ = _method(_divide), _method(_divide, reflected=True)
    __lt__, __gt__ = _method(_less), _method(_less, reflected=True)
    __pow__, __rpow__ = _method(_power), _method(_power, reflected=True)
    sqrt, log, exp, sin, cos = map(_function, FUNCTIONS)  # what NumPy's own functions call

    def __abs__(self) -> Scalar:
        return absolute(self)

    def __neg__(self) -> "Node":
        return Node("negate", self)

    def __bool__(self) -> bool:
        raise TypeError("a law cannot branch on a value: use `select`")


def select(condition: Scalar, yes: Scalar, no: Scalar) -> Scalar:
    """Returns `yes` if `condition`, else `no`. Both are evaluated, and both must be finite."""
    if not isinstance(condition, Node):
        return yes if condition else no
    return 0.0 if _is(yes, 0) and _is(no, 0) else Node("select", condition, yes, no)


def stop_gradient(x: Scalar) -> Scalar:
    """Returns `x`, which derivatives treat as a constant."""
    return Node("stop_gradient", x)


def with_derivative(x: Scalar, zero: Scalar) -> Scalar:
    """Returns x with the derivative of x + `zero`. `zero` must equal 0, and is never evaluated."""
    return Node("with_derivative", x, zero)


def first_order(x: Any) -> Any:
    """Returns `x`, marked as the input of a formula whose derivative is right but whose second
    derivative is not. Evaluating one by `x` raises SecondDerivativeError."""
    return each(lambda value: Node("first_order", value) if isinstance(value, Node) else value, x)[
        ()
    ]


def scale_gradient(x: Any, slope: Scalar = 1.0) -> Any:
    """Returns `x` as new nodes, which multiply the derivatives through them by `slope`."""
    return each(lambda value: Node("scale_gradient", value, slope), x)[()]


def atan2(y: Scalar, x: Scalar) -> Scalar:
    return Node("atan2", y, x)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    return select(a > b, a, b)


def minimum(a: Scalar, b: Scalar) -> Scalar:
    return select(a < b, a, b)


def absolute(x: Scalar) -> Scalar:
    return select(x < 0, -x, x)


def identity_like(A: Matrix) -> Matrix:
    return np.eye(len(A))


def cross(a: Vector, b: Vector) -> Vector:
    return a[[1, 2, 0]] * b[[2, 0, 1]] - a[[2, 0, 1]] * b[[1, 2, 0]]


def spatial(v: Vector) -> Vector:
    """Returns a 2D or 3D vector in 3D, padded with zero."""
    return np.array([*v, 0.0][:3], dtype=object)


def det(A: Matrix) -> Scalar:
    if len(A) == 2:
        return A[0, 0] * A[1, 1] - A[0, 1] * A[1, 0]
    return A[0] @ cross(A[1], A[2])


def gram(A: Matrix) -> Matrix:
    """Returns A Aᵀ. Mirrored entries are one expression, which halves the work of the adjoint."""
    product = A @ A.T
    return np.where(np.tri(len(A), dtype=bool), product, product.T)


# Each operation's VJP maps (result's gradient, result, *operands) to the operands' gradients.
_VJPS: dict[str, Callable[..., tuple[Scalar, ...]]] = {
    "add": lambda g, _, a, b: (g, g),
    "subtract": lambda g, _, a, b: (g, -g),
    "multiply": lambda g, _, a, b: (g * b, g * a),
    "divide": lambda g, result, a, b: (g / b, -(g / b) * result),
    "negate": lambda g, _, a: (-g,),
    "sqrt": lambda g, result, a: (0.5 * g / result,),
    "log": lambda g, _, a: (g / a,),
    "exp": lambda g, result, a: (g * result,),
    "sin": lambda g, _, a: (g * cos(a),),
    "cos": lambda g, _, a: (-g * sin(a),),
    "atan2": lambda g, _, y, x: (g * x / (x * x + y * y), -g * y / (x * x + y * y)),
    "scale_gradient": lambda g, _, a, slope: (g * slope, 0.0),
    "with_derivative": lambda g, _, a, b: (g, g),
    "first_order": lambda g, _, a: (Node("derived_once", g, a),),
    "derived_once": lambda g, _, seed, a: (g, Node("derived_twice")),
    "select": lambda g, _, test, a, b: (0.0, select(test, g, 0.0), select(test, 0.0, g)),
}


def vjp(seeds: Iterable[tuple[Scalar, Scalar]], inputs: Iterable[Any]) -> list[np.ndarray]:
    """Returns the gradient of each scalar or array input, from (output, gradient) pairs."""
    grads: dict[Node, Scalar] = {}

    def add(node: Scalar, grad: Scalar) -> None:
        if isinstance(node, Node):
            grads[node] = grads.get(node, 0.0) + grad

    for output, grad in seeds:
        add(output, grad)
    for node in reversed(_topological_order(grads, lambda node: node.operands)):
        if node.operation in _VJPS and not _is(grads.get(node, 0.0), 0):
            shares = _VJPS[node.operation](grads[node], node, *node.operands)
            for operand, share in zip(node.operands, shares, strict=True):
                add(operand, share)
    return [each(lambda node: grads.get(node, 0.0), value) for value in inputs]


def gradient(output: Scalar, x: Vector) -> Vector:
    """Returns d output / dx as an expression, which can be differentiated again."""
    return vjp([(output, 1.0)], [x])[0]


def jvp(outputs: Vector, x: np.ndarray, rates: np.ndarray) -> Vector:
    """Returns the rates of the `outputs` when x has those `rates`, by transposing their VJP."""
    seeds = each(lambda _: Node("seed"), outputs)
    (pulled,) = vjp(zip(outputs.flat, seeds.flat, strict=True), [x])
    return vjp(zip(pulled.flat, rates.flat, strict=True), [seeds])[0]


def evaluate(
    outputs: list[np.ndarray],
    operations: Mapping[str, Callable],
    known: dict[Node, Any] | None = None,
    share: Callable[[Any], Any] = lambda value: value,
) -> list[np.ndarray]:
    """Evaluates the outputs with `operations`, by name, visiting only the nodes that they need.

    Values in `known` are reused, and new ones are added to it. A value that is needed more than
    once goes through `share`.
    """
    values = {} if known is None else known

    def value(operand: Any) -> Any:
        if isinstance(operand, Node):
            return values[operand]
        return float(operand) if isinstance(operand, int | float | np.number) else operand

    def needs(node: Node) -> tuple:
        return (
            node.operands[:1]
            if node.operation in ("with_derivative", "scale_gradient", "derived_once")
            else node.operands
        )

    roots = [node for output in outputs for node in output.flat]
    nodes = _topological_order(roots, lambda node: () if node in values else needs(node))
    uses = Counter(id(operand) for operand in chain(roots, roots, *map(needs, nodes)))
    for node in nodes:
        if node.operation == "derived_twice":
            raise SecondDerivativeError
        if node not in values:
            found = operations[node.operation](*map(value, needs(node)))
            values[node] = share(found) if uses[id(node)] > 1 else found
    return [each(value, output) for output in outputs]


ARITHMETIC: dict[str, Callable] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negate": operator.neg,
    "less": operator.lt,
}
UNCHANGED: dict[str, Callable] = dict.fromkeys(
    ("input", "stop_gradient", "with_derivative", "scale_gradient", "first_order", "derived_once"),
    lambda value: value,
)


def of_arrays(formula: Callable, *arguments: Any, numpy: Any = np) -> Any:
    """Evaluates a formula of one result with `numpy`. Each argument's last axis is a batch axis."""

    def lift(array: Any) -> Any:
        nodes = np.empty(array.shape[:-1], dtype=object)
        for index in np.ndindex(nodes.shape):
            nodes[index] = Node("input", array[index])
        return nodes[()]

    functions = {name: getattr(numpy, name) for name in FUNCTIONS} | {"select": numpy.where}
    output = np.asarray(formula(*map(lift, arguments)), dtype=object)
    (result,) = evaluate([output], ARITHMETIC | UNCHANGED | functions)
    ones = np.ones(max(each.shape[-1] for each in arguments))
    return numpy.reshape(numpy.stack([each * ones for each in result.flat]), (*result.shape, -1))


def each(function: Callable[[Any], Any], values: Any) -> np.ndarray:
    """Returns `function` of every entry, as an array of objects of the same shape."""
    values = np.asarray(values, dtype=object)
    results = np.empty(values.shape, dtype=object)
    for index in np.ndindex(values.shape):
        results[index] = function(values[index])
    return results


def _topological_order(roots: Iterable[Scalar], parents: Callable[[Node], tuple]) -> list[Node]:
    """Returns the roots and all that they depend on, each after its operands."""
    found: set[Node] = set()
    waiting = list(roots)
    while waiting:
        if isinstance(node := waiting.pop(), Node) and node not in found:
            found.add(node)
            waiting += parents(node)
    return sorted(found, key=lambda node: node.birth)
