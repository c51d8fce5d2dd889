"""The order of the world grid's passes in a time step, and in its adjoint."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from taichi_sim.backend.cpu_scheduler import Phase, Stages, once
from taichi_sim.bodies.mpm.kernels.volume import cells, immersed
from taichi_sim.bodies.mpm.kernels.world_grid import (
    anti_locking,
    cpu,
    gpu,
    nodes,
    particles,
    tiles,
)
from taichi_sim.bodies.mpm.kernels.world_grid.layout import Over, TiledLaunch
from taichi_sim.bodies.mpm.kernels.world_grid.merging import collect, merge

_WITH_GRADS = ("now", "state_grads", "materials", "material_grads")


@dataclass(frozen=True)
class GridPass:
    over: Over
    run: Any
    """A function of a `RowPacket` or a `ParticlePacket`, or a `ti.func` of (launch, step, tile)."""
    reads: tuple[str, ...] = ()
    """The rows to prefetch for a packet: arrays by name, and the states `now` and `next`."""
    joins: bool = False
    """See `Loop.joins`."""


def _grid_update(launch: TiledLaunch) -> list[GridPass]:
    """Returns the passes from the merged totals to all that G2P gathers."""
    liquid = launch.variant.has_liquid
    return [
        *[GridPass(Over.ROWS, cells.fill, joins=True)] * liquid,
        GridPass(Over.ROWS, nodes.update, joins=not liquid),
        *[GridPass(Over.ROWS, cells.dilate)] * liquid,
    ]


def _forward(launch: TiledLaunch) -> list[list[GridPass]]:
    """Returns the forward passes by phase. Within a phase, no tile depends on another."""
    variant, shares = launch.variant, launch.variant.options.shares_pressure
    opening = [
        *[GridPass(Over.TILES, tiles.find_extent)] * (not variant.gpu),
        GridPass(Over.TILES, tiles.find_adjacent, joins=True),
        GridPass(Over.TILES, tiles.find_near_obstacles, joins=True),
        GridPass(Over.ROWS, nodes.clear, joins=True),
    ]
    p2g = [
        GridPass(Over.PARTICLES, particles.p2g, ("now", "materials")),
        *[GridPass(Over.IMMERSED, immersed.p2g, joins=True)] * variant.immerses,
        GridPass(Over.ROWS, partial(collect, "shares")),
    ]
    g2p = [
        GridPass(Over.ROWS, partial(merge, "shares", "totals")),
        *_grid_update(launch),
        GridPass(Over.PARTICLES, particles.g2p, ("now", "next", "materials")),
        *[GridPass(Over.IMMERSED, immersed.g2p, joins=True)] * variant.immerses,
    ]
    if not shares:
        return [opening + p2g, g2p]
    scattering = [
        GridPass(Over.PARTICLES, anti_locking.p2g),
        GridPass(Over.ROWS, partial(collect, "strain_shares")),
    ]
    gathering = [
        GridPass(Over.ROWS, partial(merge, "strain_shares", "strain_totals")),
        GridPass(Over.ROWS, anti_locking.average, joins=True),
        GridPass(Over.PARTICLES, anti_locking.g2p),
    ]
    return [opening + scattering, gathering + p2g, g2p]


def _backward(launch: TiledLaunch) -> list[list[GridPass]]:
    variant, shares = launch.variant, launch.variant.options.shares_pressure
    g2p = [
        GridPass(Over.ROWS, nodes.clear),
        *_grid_update(launch),
        GridPass(Over.PARTICLES, particles.g2p_adjoint, _WITH_GRADS),
        *[GridPass(Over.IMMERSED, immersed.g2p_adjoint, joins=True)] * variant.immerses,
        *[GridPass(Over.ROWS, cells.dilate_adjoint)] * variant.has_liquid,
        GridPass(Over.ROWS, nodes.update_adjoint),
        *[GridPass(Over.ROWS, cells.fill_adjoint)] * variant.has_liquid,
    ]
    p2g = [
        GridPass(Over.ROWS, partial(merge, "shares", "total_grads")),
        GridPass(Over.ROWS, nodes.spread_grads, joins=True),
        GridPass(Over.PARTICLES, particles.p2g_adjoint, _WITH_GRADS),
        *[GridPass(Over.IMMERSED, immersed.p2g_adjoint, joins=True)] * variant.immerses,
    ]
    if not shares:
        return [g2p, p2g]
    gathering = [
        GridPass(Over.ROWS, anti_locking.average),
        GridPass(Over.PARTICLES, anti_locking.g2p_adjoint),
        GridPass(Over.ROWS, partial(collect, "strain_shares")),
    ]
    scattering = [
        GridPass(Over.ROWS, partial(merge, "strain_shares", "strain_grads")),
        GridPass(Over.ROWS, anti_locking.average_adjoint, joins=True),
        GridPass(Over.PARTICLES, anti_locking.p2g_adjoint),
    ]
    return [g2p, p2g + gathering, scattering]


def stages(launch: TiledLaunch) -> Stages:
    sorting = [Phase(launch, once, cpu.sort_into_tiles, gpu.sort_into_tiles)] * launch.is_forward
    phases = (
        Phase(launch, TiledLaunch.tile_count, cpu.run_tile, gpu.run_tiles, tuple(passes))
        for passes in (_forward if launch.is_forward else _backward)(launch)
    )
    return Stages((*sorting, *phases))
