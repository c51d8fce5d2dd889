# Find a fabric's stretch and bending stiffness from (simulated) markers, starting 10 times off.
# The markers were made with 200 N/m and 2e-4 N·m, and have 0.01 mm of noise.
scene: ../scenes/swatch.yaml
parameters:
  stretch: {path: bodies.swatch.material.stretch_stiffness, bounds: [10, 1000], scale: log}
  bending: {path: bodies.swatch.material.bending_stiffness, bounds: [2e-5, 3e-3], scale: log}
objective:
  - {type: track, data: ../assets/swatch_simulated.csv}
optimizer: {method: lbfgs, iterations: 40}
