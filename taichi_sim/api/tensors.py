"""Calling a function of autograd's NumPy with PyTorch tensors."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from autograd import make_vjp

from taichi_sim.backend.buffers import is_tensor, on_host


def through_autograd(function: Callable[[Sequence[Any]], Any], arguments: Sequence[Any]) -> Any:
    """Returns `function(arguments)`, as a tensor with its gradient if any argument is one."""
    if any(map(is_tensor, arguments)):
        return _torch_function().apply(function, *arguments)
    return function([np.asarray(each, float) for each in arguments])


@cache
def _torch_function() -> Any:
    import torch  # Only its users have it.

    class ThroughAutograd(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, function: Callable, *arguments: Any) -> Any:
            arrays = [np.array(on_host(each), float) for each in arguments]
            wanted = [at for at, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed]

            def of_wanted(own: dict[int, Any]) -> Any:
                return function([own.get(at, each) for at, each in enumerate(arrays)])

            own = {at: arrays[at] for at in wanted}
            ctx.vjp_of_wanted, found = make_vjp(of_wanted)(own) if own else (None, function(arrays))
            ctx.arguments, first = arguments, next(filter(is_tensor, arguments))
            dtype = first.dtype if first.is_floating_point() else torch.float64
            return torch.tensor(found, dtype=dtype, device=first.device)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx: Any, seed: Any) -> tuple[Any, ...]:
            grads = ctx.vjp_of_wanted(np.array(on_host(seed), float))
            own = enumerate(ctx.arguments)
            return None, *(each.new_tensor(grads[at]) if at in grads else None for at, each in own)

    return ThroughAutograd
