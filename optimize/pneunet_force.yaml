# Reshape a PneuNet so that its tip presses harder at 60 kPa, with no strain above 50%.
# It is symmetric, so half of it is simulated, and the force is half of the whole.
scene:
  integrator: static
  duration: 1
  fps: 2
  gravity: [0, 0, 0]
  bodies:
    finger:
      type: solid
      shape:
        type: difference
        of:
          - {type: box, min: [0, 0, 0], max: [0.033, 0.016, 0.009]}
          - type: union  # the slots
            of:
              - &slot {type: box, min: [0.011, 0.007, -1], max: [0.012, 0.03, 1]}
              - {<<: *slot, translate: [0.01, 0, 0]}
          - type: union  # the cavities
            of:
              - &cavity {type: box, min: [0.004, 0.003, -0.001], max: [0.009, 0.011, 0.005]}
              - {<<: *cavity, translate: [0.01, 0, 0]}
              - {<<: *cavity, translate: [0.02, 0, 0]}
          - {type: box, min: [0.006, 0.003, -0.001], max: [0.027, 0.005, 0.001]}  # the air channel
      material: {model: yeoh, c1: 110e3, c2: 20e3}
      layers:
        paper:
          region: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}
          material: {stretch_stiffness: 6.5e5}
      chambers:
        air: {pressure: {type: keyframes, times: [0, 1], values: [0, 60e3]}}
      pins:
        base: {region: {type: plane, point: [0, 0, 0], normal: [1, 0, 0]}}
        middle: {region: {type: plane, point: [0, 0, 0], normal: [0, 0, 1]}, axes: [z]}
        scale: {region: {type: box, min: [0.031, -1, -1], max: [1, 0, 1]}, axes: [y]}
  view: {color: strain, pins: false, camera: {azimuth: 200}}  # from the side that is cut open
parameters:
  cavity_top: {path: "bodies.finger.shape.of[2].of.*.max[1]", shared: true, bounds: [0.009, 0.0145]}
  cavity_side: {path: "bodies.finger.shape.of[2].of.*.max[2]", shared: true, bounds: [0.004, 0.0075]}
  cavity_back: {path: "bodies.finger.shape.of[2].of.*.min[0]", shared: true, bounds: [0.003, 0.005]}
  slot_bottom: {path: "bodies.finger.shape.of[1].of.*.min[1]", shared: true, bounds: [0.006, 0.01]}
objective:
  - {type: force, of: scale, target: [0, -2, 0]}  # more than it can reach
  - {type: strain, of: finger, limit: 0.5, weight: 10}
optimizer: {method: lbfgs, iterations: 8}
