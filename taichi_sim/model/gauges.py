"""The colliders and the pins whose force and torque a run records."""

from collections import Counter

from taichi_sim.scene.keys import Key
from taichi_sim.scene.scene import Scene


class Gauges:
    """A pin goes by its own name, or by `body.pin` where a collider or another pin has that too."""

    def __init__(self, scene: Scene, pins: list[Key]) -> None:
        self.keys: list[Key] = [*pins, *(("colliders", name) for name in scene.colliders)]
        uses = Counter(key[-1] for key in self.keys)
        self.names = [
            f"{key[1]}.{key[-1]}" if key[0] == "bodies" and uses[key[-1]] > 1 else str(key[-1])
            for key in self.keys
        ]
