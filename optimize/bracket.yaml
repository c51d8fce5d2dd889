# Find the stiffest 2:1 cantilever under a load at its tip, with 40% of the material.
scene:
  dimensions: 2
  duration: 0.12
  fps: 50
  gravity: [0, 0]
  air: {drag: 120}  # so that it comes to rest
  domain: {min: [-0.02, -0.1], max: [0.22, 0.08], cell: 0.005, walls: open}
  bodies:
    bracket:
      type: mpm
      shape: {type: box, min: [0, -0.05], max: [0.2, 0.05]}
      material: {model: corotated, youngs_modulus: 2e6, density: 1000}
      pins:
        wall: {region: {type: plane, point: [0, 0], normal: [1, 0]}}
      loads:
        tip: {region: &tip {type: box, min: [0.194, -0.006], max: [0.2, 0.006]}, force: [0, -20]}
  markers:
    tip: {body: bracket, at: [0.197, 0]}
parameters:
  layout: {path: bodies.bracket.occupancy, per: element, filter: 0.01, volume_fraction: 0.4, solid: *tip, mirror: y}
objective:
  - {type: travel, of: tip, direction: [0, 1]}
optimizer: {method: adam, iterations: 50, learning_rate: 0.08}
