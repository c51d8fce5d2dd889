# Find a sand's friction angle from a (simulated) silhouette of the heap that it collapses to.
# The picture was made with 34°. It shows 0.3 x 0.12 m.
scene: ../scenes/collapse.yaml
parameters:
  friction_angle: {path: bodies.sand.material.friction_angle, bounds: [15, 45]}
objective:
  - {type: shape, of: sand, target: {type: image, file: ../assets/collapse_simulated.png, scale: 0.0005}}
optimizer: {method: lbfgs, iterations: 15}
