# Find a silicone's three Yeoh constants from a (simulated) tensile test.
# The table was made with 36, 3 and 0.6 kPa, and has 2 mN of noise.
scene: ../scenes/tensile.yaml
parameters:
  c1: {path: bodies.strip.material.c1, bounds: [1e4, 5e4], scale: log}
  c2: {path: bodies.strip.material.c2, bounds: [0, 6e3]}
  c3: {path: bodies.strip.material.c3, bounds: [0, 1.5e3]}
objective:
  - {type: track, data: ../assets/tensile_simulated.csv}
optimizer: {method: lbfgs, iterations: 25}
