# A half-round tube, wound with thread so that it cannot swell, on a fabric that cannot stretch.
# Air can only make it longer, so it curls (after Polygerinos et al. 2015).
integrator: static
duration: 1
fps: 8
gravity: [0, 0, 0]
bodies:
  finger:
    type: solid
    shape:
      type: difference
      of:
        - {type: cylinder, from: [0, 0, 0], to: [0.08, 0, 0], radius: 0.008}
        - &sole {type: plane, point: [0, -0.002, 0], normal: [0, 1, 0]}
    material: {model: yeoh, c1: 110e3, c2: 20e3, density: 1130}
    layers:
      fabric: {region: *sole, material: {stretch_stiffness: 2e5}}
    fibres:
      wrap: {from: [0, 0.002, 0], to: [0.08, 0.002, 0], pitch: 0.003, both_ways: true, stiffness: 500}
    chambers:
      air:
        region:
          type: difference
          of:
            - {type: cylinder, from: [0.004, 0, 0], to: [0.076, 0, 0], radius: 0.006}
            - {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}
        pressure: {type: keyframes, times: [0, 1], values: [0, 120e3]}
    pins:
      base: {region: {type: plane, point: [0, 0, 0], normal: [1, 0, 0]}}
markers:
  tip: {body: finger, at: [0.08, -0.002, 0]}
view: {color: stress}
