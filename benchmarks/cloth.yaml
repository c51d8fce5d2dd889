# The work of newton_cloth.py: 33 x 33 vertices swing from one edge for 1,000 steps, without contact.
scene:
  dt: 0.0002
  duration: 0.2
  fps: 50
  bodies:
    sheet:
      type: cloth
      self_collision: false
      material: {stretch_stiffness: 100, bending_stiffness: 0.00001, damping: 0.00001, area_density: 0.2}
      shape: {type: grid, resolution: [32, 32], origin: [0, 1, 0], u: [1, 0, 0], v: [0, 0, 1]}
      pins:
        edge: {region: {type: plane, point: [0, 0, 0], normal: [1, 0, 0]}}
parameters:
  stiffness: {path: bodies.sheet.material.stretch_stiffness}
objective: [{type: travel, of: sheet, direction: [0, 1, 0]}]
