# Find a stiff lump inside a soft block from (simulated) markers on its surface.
# The markers were made with a disc of 100 kPa and 11 mm radius at (50, 28) mm, and have 0.01 mm of noise.
scene: ../scenes/tissue.yaml
parameters:
  stiffness: {path: bodies.block.material.youngs_modulus, per: element, filter: 0.008, bounds: [2e4, 1e5], scale: log, binary: true, sharpness: [1, 12]}
objective:
  - {type: track, data: ../assets/tissue_simulated.csv}
optimizer: {method: adam, iterations: 100, learning_rate: 0.05}
