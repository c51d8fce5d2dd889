# Find a beam's stiffness and viscosity from a (simulated) track of its tip.
# The track was made with 250 kPa and 150 Pa·s, and has 0.1 mm of noise.
scene: ../scenes/cantilever.yaml
parameters:
  stiffness: {path: bodies.beam.material.youngs_modulus, bounds: [1e5, 5e5], scale: log}
  viscosity: {path: bodies.beam.material.viscosity, bounds: [10, 300], scale: log}
objective:
  - {type: track, data: ../assets/cantilever_simulated.csv}
optimizer: {method: lbfgs, iterations: 30}
