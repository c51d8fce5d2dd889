# Find the shape to cast a soft beam in, so that its weight makes it straight.
scene:
  duration: 0.4
  fps: 20
  air: {drag: 45}  # so that it comes to rest
  domain: {min: [-0.02, -0.08, -0.04], max: [0.14, 0.1, 0.04], cell: 0.006667, walls: open}
  bodies:
    beam:
      type: mpm
      shape: &straight {type: box, min: [0, -0.01, -0.01], max: [0.1, 0.01, 0.01]}
      lattice: {points: [5, 2, 2]}
      material: {youngs_modulus: 1.5e5, density: 1100}
      pins:
        clamp: {region: {type: plane, point: [0, 0, 0], normal: [1, 0, 0]}}
parameters:  # all control points but those at the clamp
  rest_shape: {path: "bodies.beam.lattice.displacements[1:]", bounds: [-0.05, 0.05], mirror: z}
objective:
  - {type: shape, of: beam, target: *straight}
optimizer: {method: lbfgs, iterations: 50}
