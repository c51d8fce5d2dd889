# Find plasticine's yield stress and stiffness from a (simulated) load cell's table.
# The table was made with 6 kPa and 200 kPa, and has 0.05 N of noise.
scene: ../scenes/indent.yaml
parameters:
  yield_stress: {path: bodies.sample.material.yield_stress, bounds: [1e3, 3e4], scale: log}
  stiffness: {path: bodies.sample.material.youngs_modulus, bounds: [5e4, 3e5], scale: log}
objective:
  - {type: track, data: ../assets/indent_simulated.csv}
optimizer: {method: lbfgs, iterations: 15}
