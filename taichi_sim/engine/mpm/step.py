"""One time step as a row of passes, forwards and backwards."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from taichi_sim.engine.mpm import nodes, particles, tiles
from taichi_sim.engine.mpm.contact import find_near_obstacles


class Over(Enum):
    TILES = auto()
    NODES = auto()
    PARTICLES = auto()


@dataclass(frozen=True)
class Pass:
    over: Over
    run: Any
    """A `ti.func` of (launch, step, tile), and of the node or the particle if it is over those."""
    needs_load_bars: bool = False


Phases = tuple[tuple[Pass, ...], ...]
"""Within a phase, a tile depends on no other tile."""

FORWARD: Phases = (
    (
        Pass(Over.TILES, find_near_obstacles),
        Pass(Over.NODES, tiles.clear_scattered),
        Pass(Over.PARTICLES, particles.to_grid),
    ),
    (
        Pass(Over.TILES, tiles.merge_totals),
        Pass(Over.NODES, nodes.update_node),
        Pass(Over.PARTICLES, particles.from_grid),
    ),
)

BACKWARD: Phases = (
    (
        Pass(Over.TILES, tiles.enter_in_directory),
        Pass(Over.NODES, tiles.clear_scattered),
        Pass(Over.NODES, nodes.update_node),
        Pass(Over.PARTICLES, particles.from_grid_adjoint),
        Pass(Over.NODES, nodes.update_node_adjoint),
    ),
    (
        Pass(Over.TILES, tiles.merge_total_bars),
        Pass(Over.NODES, nodes.gauge_node_adjoint, needs_load_bars=True),
        Pass(Over.PARTICLES, particles.to_grid_adjoint),
    ),
)


def needed(launch: Any, passes: tuple[Pass, ...]) -> list[Pass]:
    return [each for each in passes if launch.has_load_bars or not each.needs_load_bars]
