# A PneuNet of ten chambers curls past 90° as its 2 mm walls bulge and push on each other.
# The paper under it does not stretch. The silicone is Elastosil M4601 (Polygerinos et al. 2013).
integrator: static
duration: 1
fps: 10
gravity: [0, 0, 0]
bodies:
  finger:
    type: solid
    shape:
      type: difference
      of:
        - {type: box, min: [0, 0, -0.01], max: [0.107, 0.02, 0.01]}
        - {type: box, min: [0.012, 0.003, -0.001], max: [0.102, 0.005, 0.001]}  # the air channel
        - &slot {type: box, min: [0.017, 0.007, -0.02], max: [0.018, 0.03, 0.02]}
        - {<<: *slot, translate: [0.01, 0, 0]}
        - {<<: *slot, translate: [0.02, 0, 0]}
        - {<<: *slot, translate: [0.03, 0, 0]}
        - {<<: *slot, translate: [0.04, 0, 0]}
        - {<<: *slot, translate: [0.05, 0, 0]}
        - {<<: *slot, translate: [0.06, 0, 0]}
        - {<<: *slot, translate: [0.07, 0, 0]}
        - {<<: *slot, translate: [0.08, 0, 0]}
        - &cavity {type: box, min: [0.01, 0.003, -0.007], max: [0.015, 0.017, 0.007]}
        - {<<: *cavity, translate: [0.01, 0, 0]}
        - {<<: *cavity, translate: [0.02, 0, 0]}
        - {<<: *cavity, translate: [0.03, 0, 0]}
        - {<<: *cavity, translate: [0.04, 0, 0]}
        - {<<: *cavity, translate: [0.05, 0, 0]}
        - {<<: *cavity, translate: [0.06, 0, 0]}
        - {<<: *cavity, translate: [0.07, 0, 0]}
        - {<<: *cavity, translate: [0.08, 0, 0]}
        - {<<: *cavity, translate: [0.09, 0, 0]}
    material: {model: yeoh, c1: 110e3, c2: 20e3, density: 1130}
    layers:
      paper:
        region: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}
        material: {stretch_stiffness: 6.5e5, poisson_ratio: 0.2, area_density: 0.075}
    chambers:
      air: {pressure: {type: keyframes, times: [0, 1], values: [0, 27e3]}}
    pins:
      base: {region: {type: plane, point: [0, 0, 0], normal: [1, 0, 0]}}
markers:
  heel: {body: finger, at: [0.107, 0, 0]}
  tip: {body: finger, at: [0.107, 0.003, 0]}
view: {color: stress}
