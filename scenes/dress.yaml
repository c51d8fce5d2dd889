# Two panels of jersey are sewn into a dress around a dress form, and settle on it.
duration: 0.6
fps: 20
air: {drag: 8}
bodies:
  dress:
    type: cloth
    shape: {type: pattern, file: ../assets/dress.json, edge_length: 0.035}
    material: {gsm: 200, stretch_stiffness: [80, 50], shear_stiffness: 10, bending_length: 0.02, thickness: 0.006}
colliders:
  form:
    shape:
      type: union
      of:
        - {type: capsule, from: [-0.16, -0.05, 0], to: [0.16, -0.05, 0], radius: 0.05}
        - {type: capsule, from: [0, -0.15, 0], to: [0, -0.45, 0], radius: 0.125}
        - {type: capsule, from: [0, -0.05, 0], to: [0, 0.05, 0], radius: 0.045}
