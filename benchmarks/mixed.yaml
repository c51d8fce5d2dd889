# Every kind of body that takes explicit steps, in one scene. Its kernels are the slowest to compile.
scene:
  duration: 0.0002
  contact: {stiffness: 1e6}
  domain: {cell: 0.02, min: [-0.5, -0.1, -0.5], max: [0.5, 0.5, 0.5]}
  colliders:
    floor: {friction: 0.5, shape: {type: plane, normal: [0, 1, 0], point: [0, 0, 0]}}
  bodies:
    block:
      type: mpm
      material: {youngs_modulus: 50000}
      shape: {type: box, min: [0, 0, 0], max: [0.06, 0.06, 0.06], translate: [0.1, 0, 0.1]}
    water:
      type: mpm
      material: {model: fluid, bulk_modulus: 20000}
      shape: {type: box, min: [0, 0, 0], max: [0.08, 0.06, 0.08], translate: [0.2, 0, 0.1]}
    sheet:
      type: cloth
      material: {stretch_stiffness: 100, bending_stiffness: 0.00001, area_density: 0.2}
      shape: {type: grid, resolution: [8, 8], origin: [0.1, 0.1, 0.1], u: [0.2, 0, 0], v: [0, 0, 0.2]}
    cord:
      type: rope
      material: {linear_density: 0.02, stretch_stiffness: 200, bending_stiffness: 0.0001, radius: 0.003}
      shape: {type: line, from: [0.1, 0.15, 0.2], to: [0.3, 0.15, 0.2], segments: 10}
    ball:
      type: rigid
      shape: {type: sphere, center: [0.2, 0.25, 0.2], radius: 0.03}
    arm: {type: robot, file: ../assets/arm.urdf, rotate: [-90, 0, 0], translate: [-0.3, 0.01, -0.3]}
parameters:
  stiffness: {path: bodies.block.material.youngs_modulus}
objective: [{type: travel, of: block, direction: [0, 1, 0]}]
