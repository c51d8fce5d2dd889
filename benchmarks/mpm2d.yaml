# The work of `plain_mpm.py 2`: 62 x 48 particles land on a floor within 1,024 steps.
scene:
  dimensions: 2
  dt: 0.00025
  duration: 0.256
  fps: 125
  domain: {cell: 0.0078125, min: [0, 0], max: [1, 1]}
  colliders:
    floor: {friction: 0.5, shape: {type: plane, normal: [0, 1], point: [0, 0.03125]}}
  bodies:
    block:
      type: mpm
      velocity: [0.5, -1]
      material: {youngs_modulus: 100000}
      shape: {type: box, min: [0, 0], max: [0.2421875, 0.1875], translate: [0.25, 0.125]}
parameters:
  stiffness: {path: bodies.block.material.youngs_modulus}
objective: [{type: travel, of: block, direction: [0, 1]}]
