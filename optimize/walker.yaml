# Teach the walker to walk: find how strongly, and when, each muscle pulls.
scene: ../scenes/walker.yaml
parameters:
  amplitudes: {path: bodies.walker.muscles.*.signal.amplitudes, bounds: [-1, 1]}
  phases: {path: bodies.walker.muscles.*.signal.phases, bounds: [-180, 180]}
objective:
  - {type: travel, of: walker, direction: [1, 0]}
optimizer: {method: adam, iterations: 30, learning_rate: 0.03}
