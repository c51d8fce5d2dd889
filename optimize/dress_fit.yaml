# Grade a dress's pattern, so that it hangs on a form 10% larger as it did on its own.
scene:
  duration: 0.4
  fps: 10
  air: {drag: 15}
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
          - {type: capsule, from: [-0.176, -0.055, 0], to: [0.176, -0.055, 0], radius: 0.055}
          - {type: capsule, from: [0, -0.165, 0], to: [0, -0.495, 0], radius: 0.1375}
          - {type: capsule, from: [0, -0.055, 0], to: [0, 0.055, 0], radius: 0.0495}
parameters:
  size: {path: bodies.dress.shape.scale, bounds: [0.8, 1.3]}
objective:  # the simulated drape of scenes/dress.yaml, enlarged
  - {type: shape, of: dress, target: {type: mesh, file: ../assets/dress_simulated.obj, scale: 1.1}}
optimizer: {method: lbfgs, iterations: 4, learning_rate: 0.15}
