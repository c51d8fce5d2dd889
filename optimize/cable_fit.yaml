# Find a cable's stiffness, damping and coil from five markers that were recorded in mid-swing.
scene: ../scenes/cable.yaml
parameters:
  bending: {path: bodies.cable.material.bending_stiffness, bounds: [3e-4, 5e-3], scale: log}
  damping: {path: bodies.cable.material.bending_damping, bounds: [1e-3, 2e-2], scale: log}
  coil: {path: bodies.cable.material.rest_curvature, bounds: [-5, 5]}
objective:  # simulated, with 0.1 mm of noise
  - {type: track, data: ../assets/cable_simulated.csv}
optimizer: {method: lbfgs, iterations: 25}
