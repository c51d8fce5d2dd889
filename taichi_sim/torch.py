"""`Simulator` on PyTorch's tensors, with gradients to states, controls and parameters.

Each frame returns the gradients of a world's arrays as one flat row. PyTorch sums those rows, and
`_StartFunction` takes the sum back to the parameters once, since that part is slow.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from taichi_sim.api import simulator, states
from taichi_sim.backend import runtime
from taichi_sim.backend.buffers import on_host
from taichi_sim.errors import needing_extra
from taichi_sim.model.gradients import value_and_grad
from taichi_sim.rollout.adjoint import Adjoint, WorldGrads
from taichi_sim.rollout.checkpoints import FrameHistory
from taichi_sim.rollout.driver import Driver
from taichi_sim.rollout.frames import StateView
from taichi_sim.rollout.world import BatchState, HostFields, World
from taichi_sim.solvers.base import Solver

with needing_extra("torch", "taichi_sim.torch"):
    import torch
    from torch.autograd.function import once_differentiable

__all__ = ["Simulator"]

_TENSORS = ("rows", "actions", "loads", "readings")
"""The fields of a `BatchState` that have gradients."""


class _Packing:
    """One flat row of a world's `WorldGrads.arrays`, and of its parameters (keyed `(name,)`)."""

    def __init__(self, world: World) -> None:
        (arrays,) = world.solver.read_sums(world.solver.empty_sums(1))
        arrays |= {"mass": world.inputs.mass, "arms": world.inputs.arms}
        arrays |= {(name,): value for name, value in world.values.items()}
        self._shapes = {name: np.shape(each) for name, each in arrays.items()}
        ends = list(accumulate(map(np.size, arrays.values()), initial=0))
        self.slices = {name: slice(*end) for name, end in zip(arrays, pairwise(ends), strict=True)}
        self._size = ends[-1]

    def pack(self, arrays: Mapping[Any, np.ndarray]) -> np.ndarray:
        row = np.zeros(self._size)
        for name, each in arrays.items():
            row[self.slices[name]] = np.ravel(each)
        return row

    def part(self, rows: Any, name: Any) -> Any:
        """Returns a view of one named array in packed `rows`."""
        return rows[..., self.slices[name]].reshape((*rows.shape[:-1], *self._shapes[name]))


class Simulator(simulator.Simulator):
    """A differentiable `ts.Simulator` that uses tensors. On CUDA the states stay on the device."""

    _stack = staticmethod(torch.stack)

    def _as_action(self, value: Any) -> torch.Tensor:
        own = value if torch.is_tensor(value) else torch.tensor(super()._as_action(value))
        return own.to("cpu", torch.float64)

    def _start(self, driver: Driver, parameters: Mapping[str, Any]) -> "_TensorState":
        batch_state = driver.start(self._worlds_of(driver, parameters))
        packing = _Packing(batch_state.worlds[0])
        shapes = driver.model.parameters.initial
        values = [
            self._as_action(parameters[path]).expand(self.worlds, *each.shape)
            for path, each in shapes.items()
        ]
        rows, actions, readings, packed = _StartFunction.apply(
            driver, packing, batch_state, *values
        )
        loads = rows.new_tensor(batch_state.loads)
        batch_state = replace(
            batch_state, rows=rows, actions=actions, loads=loads, readings=readings
        )
        return _TensorState(driver, batch_state, packing, packed)

    def _advance(self, state: "_TensorState", actions: Any) -> "_TensorState":
        before, found = state._batch_state, list[BatchState]()
        tensors = _StepFunction.apply(
            state, found, before.rows, before.actions, actions, before.readings, state._packed
        )
        batch_state = replace(found.pop(), **dict(zip(_TENSORS, tensors, strict=True)))
        return _TensorState(state._driver, batch_state, state._packing, state._packed)


class _TensorState(states.State):
    _stack = staticmethod(torch.stack)

    def __init__(
        self, driver: Driver, batch_state: BatchState, packing: _Packing, packed: torch.Tensor
    ) -> None:
        super().__init__(driver, batch_state)
        self._packing, self._packed = packing, packed

    def detach(self) -> "_TensorState":
        """Returns this state detached from the autograd graph, for truncated backpropagation."""
        own = {name: getattr(self._batch_state, name).detach() for name in _TENSORS}
        batch_state = replace(self._batch_state, **own)
        return _TensorState(self._driver, batch_state, self._packing, self._packed.detach())

    def _input(self, name: str) -> torch.Tensor:
        return self._packing.part(self._packed, name).to(self._batch_state.rows)

    def _shown(self, array: torch.Tensor) -> torch.Tensor:
        """Casts to f32, which networks take, unless f64 was requested and not chosen by `auto`."""
        return array.double() if runtime.current().precision == "f64" else array.float()

    def _converted(self, values: Any) -> torch.Tensor:
        own = values if torch.is_tensor(values) else torch.tensor(np.asarray(values, dtype=float))
        return own.to(self._batch_state.rows)

    def _through(self, world: int, function: Callable, arrays: Mapping[Any, Any]) -> torch.Tensor:
        values = self._batch_state.worlds[world].values
        # The packed values are zeros, whose gradients go to the parameters.
        own = {
            (name,): self._packing.part(self._packed[world], (name,)) + torch.tensor(each)
            for name, each in values.items()
        }
        return _NumpyFunction.apply(function, [*arrays, *own], *arrays.values(), *own.values())


class _NumpyFunction(torch.autograd.Function):
    """A function of named arrays that autograd differentiates."""

    @staticmethod
    def forward(ctx: Any, function: Callable, names: list, *tensors: torch.Tensor) -> torch.Tensor:
        arrays = (on_host(each).astype(float) for each in tensors)
        ctx.function, ctx.arrays = function, dict(zip(names, arrays, strict=True))
        ctx.kinds = [(each.device, each.dtype) for each in tensors]
        return torch.tensor(function(ctx.arrays))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        seed = on_host(grad)
        grads = value_and_grad(lambda own: (ctx.function(own) * seed).sum(), ctx.arrays)[1]
        found = zip(ctx.arrays, ctx.kinds, strict=True)
        return None, None, *(torch.tensor(grads[name]).to(*kind) for name, kind in found)


class _StartFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        driver: Driver,
        packing: _Packing,
        batch_state: BatchState,
        *values: torch.Tensor,
    ) -> tuple[torch.Tensor, ...]:
        ctx.packing, ctx.worlds, ctx.start = packing, batch_state.worlds, batch_state.on_host
        ctx.sensing = driver.first_sensing(batch_state.worlds)
        on_cuda = driver.solver.runtime.device == "cuda" and torch.cuda.is_available()
        inputs = (each.inputs for each in batch_state.worlds)
        packed = np.stack([packing.pack({"mass": each.mass, "arms": each.arms}) for each in inputs])
        rows = torch.from_numpy(batch_state.rows).to("cuda" if on_cuda else "cpu")
        return rows, *map(torch.from_numpy, (batch_state.actions, batch_state.readings, packed))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[Any, ...]:
        rows, actions, readings, packed = map(on_host, grads)
        adjoint = Adjoint(ctx.worlds[0].solver, ctx.worlds, rows.copy())
        adjoint.through_sensors(ctx.start, ctx.sensing, readings)
        starts, found = HostFields(ctx.worlds[0].solver, adjoint.rows), []
        for at, world in enumerate(ctx.worlds):
            arrays = {name: ctx.packing.part(packed[at], name) for name in ctx.packing.slices}
            sensed = adjoint.grads[at]
            arrays |= {name: arrays[name] + each for name, each in sensed.arrays.items()}
            own = {name: np.zeros_like(each) for name, each in world.values.items()}
            if not world.failure:
                own = WorldGrads(arrays, {}, sensed.numbers).to_parameters(
                    world, StateView(world, starts, at), actions[at]
                )
                own = {name: each + arrays[name,] for name, each in own.items()}
            found.append(own)
        slopes = (torch.tensor(np.array([each[path] for each in found])) for path in found[0])
        return None, None, None, *slopes


class _StepFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, state: _TensorState, found: list[BatchState], *inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        """Steps one frame. The new `BatchState`, which is not a tensor, is appended to `found`."""
        driver, (rows, before, given, readings, _) = state._driver, inputs
        ctx.solver, ctx.packing = driver.solver, state._packing
        ctx.start = replace(
            state._batch_state,
            rows=_for_solver(driver.solver, rows),
            actions=on_host(before),
            readings=on_host(readings),
            loads=np.zeros(state._batch_state.loads.shape),
        )
        ctx.history = FrameHistory(driver.solver, len(rows)) if any(ctx.needs_input_grad) else None
        after, ctx.groups = driver.step(ctx.start, on_host(given), ctx.history)
        found.append(after)
        new_rows = torch.as_tensor(after.rows) if ctx.groups else rows.clone()
        ctx.end = after.on_host if driver.model.sensors.size else None
        others = (
            torch.tensor(after.actions),
            rows.new_tensor(after.loads),
            torch.tensor(after.readings),
        )
        return new_rows, *others

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[Any, ...]:
        worlds, start, loads = ctx.start.worlds, ctx.start.on_host, on_host(grads[2])
        adjoint, saved = (
            Adjoint(ctx.solver, worlds, _for_solver(ctx.solver, grads[0].clone())),
            ctx.history.backwards(),
        )
        before, given = actions = np.stack([0 * on_host(grads[1]), on_host(grads[1])])
        readings = on_host(grads[3]).copy()
        if sensing := {at: own for group in ctx.groups for at, own in group.sensing.items()}:
            felt, readings = adjoint.through_sensors(ctx.end, sensing, readings)
            loads = loads + felt
        for group in reversed(ctx.groups):
            actions += adjoint.through_steps(group, saved, loads if loads.any() else None)
            seen = adjoint.through_policies(group, start, given, range(len(worlds)))
            given[np.ix_([*seen], ctx.solver.model.policies.columns)] = 0
            adjoint.through_readings(start, seen)
            for at, seeds in seen.items():
                readings[at] += seeds["readings"]
        rows, packed = adjoint.rows, []
        for world, own in (
            zip(worlds, adjoint.collect(), strict=True) if ctx.needs_input_grad[-1] else ()
        ):
            slopes = own.to_parameters(world) if own.numbers or own.controls else {}
            packed.append(
                ctx.packing.pack(own.arrays | {(name,): each for name, each in slopes.items()})
            )
        found = map(torch.as_tensor, (rows, before, given, readings))
        return None, None, *found, torch.as_tensor(np.array(packed)) if packed else None


def _for_solver(solver: Solver, rows: torch.Tensor) -> Any:
    rows = rows.detach().contiguous()
    return rows.numpy() if solver.runtime.device == "cpu" else rows
