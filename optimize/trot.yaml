# Teach a four-legged robot to move: find how far, and when, each joint swings.
scene: ../scenes/quadruped.yaml
parameters:
  amplitudes: {path: bodies.dog.joints.*.target.amplitudes, bounds: [-0.5, 0.5]}
  phases: {path: bodies.dog.joints.*.target.phases, bounds: [-180, 360]}
objective:
  - {type: travel, of: dog, direction: [1, 0, 0]}
optimizer: {method: adam, iterations: 30, learning_rate: 0.02, clip: 2, anneal_smoothing: 100}
