# Two PneuNet fingers close on a ball of 20 g, and lift it by friction.
integrator: static
duration: 1
fps: 10
bodies:
  right: &finger
    type: solid
    shape: &hanging
      type: difference
      of:
        - {type: box, min: [0.019, 0.008, -0.008], max: [0.033, 0.055, 0.008]}
        - {type: box, min: [0.022, 0.018, -0.001], max: [0.024, 0.05, 0.001]}
        - &slot {type: box, min: [0.025, 0.024, -1], max: [1, 0.025, 1]}
        - {<<: *slot, translate: [0, 0.01, 0]}
        - {<<: *slot, translate: [0, 0.02, 0]}
        - &cavity {type: box, min: [0.022, 0.017, -0.006], max: [0.031, 0.022, 0.006]}
        - {<<: *cavity, translate: [0, 0.01, 0]}
        - {<<: *cavity, translate: [0, 0.02, 0]}
        - {<<: *cavity, translate: [0, 0.03, 0]}
    material: {model: yeoh, c1: 110e3, c2: 20e3, density: 1130, friction: 0.9}
    layers:
      paper:
        region: {type: box, min: [-0.019, -1, -1], max: [0.019, 1, 1]}
        material: {stretch_stiffness: 6.5e5}
    chambers:
      air: {pressure: {type: keyframes, times: [0, 0.5], values: [0, 45e3]}}
    pins:
      wrist:
        region: {type: plane, point: [0, 0.055, 0], normal: [0, -1, 0]}
        motion: {type: keyframes, times: [0.5, 1], values: [[0, 0, 0], [0, 0.02, 0]]}
  left: {<<: *finger, shape: {<<: *hanging, rotate: [0, 180, 0]}}
  ball: {type: rigid, shape: {type: sphere, center: [0, 0.017, 0], radius: 0.017}, mass: 0.02}
colliders:
  table: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}}
view: {colors: {left: "#3fb6a8", right: "#3fb6a8"}}
