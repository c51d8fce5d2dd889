# Find the path of a roller that presses a block of plasticine into a step.
scene:
  duration: 0.6
  fps: 25
  domain: {min: [-0.1, -0.01, -0.08], max: [0.14, 0.1, 0.08], cell: 0.0072, walls: open}
  bodies:
    dough:
      type: mpm
      shape: {type: box, min: [-0.03, 0, -0.018], max: [0.03, 0.036, 0.018]}
      material: {model: plasticine, youngs_modulus: 6e4, yield_stress: 2000, density: 1300}
  colliders:
    table: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}, friction: 0.6}
    roller:
      shape: {type: capsule, from: [0.01, 0.051, -0.04], to: [0.01, 0.051, 0.04], radius: 0.015}
      friction: 0.1
      motion:
        type: keyframes
        times: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
        values: [[0, 0, 0], [0, -0.003, 0], [0, -0.003, 0], [0, -0.003, 0], [0, -0.003, 0], [0, -0.003, 0], [0, 0.01, 0]]
  view: {colors: {dough: "#e0584a"}, camera: {azimuth: 15, elevation: 18}}
parameters:
  path: {path: "colliders.roller.motion.values[1:6]", bounds: [[-0.04, -0.03, -0.005], [0.06, 0.01, 0.005]]}
objective:
  - type: shape
    of: dough
    target:
      type: union
      of:
        - {type: box, min: [-0.033, 0, -0.019], max: [-0.008, 0.034, 0.019]}
        - {type: box, min: [-0.008, 0, -0.023], max: [0.054, 0.016, 0.023]}
optimizer: {method: adam, iterations: 36, learning_rate: 0.04, schedule: cosine}
