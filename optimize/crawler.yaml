# Teach the 3D crawler a gait.
scene: ../scenes/crawler.yaml
parameters:
  amplitudes: {path: bodies.crawler.muscles.*.signal.amplitudes, bounds: [-1, 1]}
  phases: {path: bodies.crawler.muscles.*.signal.phases, bounds: [-180, 180]}
objective:
  - {type: travel, of: crawler, direction: [1, 0, 0]}
optimizer: {method: adam, iterations: 20, learning_rate: 0.04}
