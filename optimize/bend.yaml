# Find where a beam must be stiff and where soft, so that its weight bends it to a given curve.
scene:
  dimensions: 2
  duration: 0.4
  fps: 20
  air: {drag: 40}  # so that it comes to rest
  domain: {min: [-0.02, -0.12], max: [0.2, 0.06], cell: 0.004, walls: open}
  bodies:
    beam:
      type: mpm
      shape: {type: box, min: [0, -0.012], max: [0.16, 0.012]}
      material: {youngs_modulus: 8e5, density: 1000}
      pins:
        clamp: {region: {type: plane, point: [0, 0], normal: [1, 0]}}
  markers:
    a: {body: beam, at: [0.04, 0]}
    b: {body: beam, at: [0.08, 0]}
    c: {body: beam, at: [0.12, 0]}
    d: {body: beam, at: [0.16, 0]}
parameters:
  stiffness: {path: bodies.beam.material.youngs_modulus, per: element, filter: 0.008, bounds: [1e4, 2e6], scale: log}
objective:  # nearly level to the middle, and then down
  - {type: position, of: a, target: [0.04, -0.002]}
  - {type: position, of: b, target: [0.0797, -0.007]}
  - {type: position, of: c, target: [0.1172, -0.021]}
  - {type: position, of: d, target: [0.1492, -0.045]}
optimizer: {method: lbfgs, iterations: 40, learning_rate: 0.5}
