# Two fingers close on a soft ball as their tendons are pulled, and lift it.
duration: 1
fps: 30
air: {drag: 2}
domain: {min: [-0.12, -0.012, -0.06], max: [0.12, 0.24, 0.06], cell: 0.006, walls: open}
bodies:
  hand:
    type: mpm
    shape:
      type: union
      of:
        - {type: box, min: [-0.045, 0.084, -0.015], max: [0.045, 0.102, 0.015]}
        - {type: box, min: [-0.045, 0.006, -0.015], max: [-0.027, 0.09, 0.015]}
        - {type: box, min: [0.027, 0.006, -0.015], max: [0.045, 0.09, 0.015]}
    material: {youngs_modulus: 1.5e5, density: 1100, viscosity: 20, friction: 0.9}
    tendons:
      left:
        via: [[-0.03, 0.09, 0], [-0.03, 0.07, 0], [-0.03, 0.05, 0], [-0.03, 0.03, 0], [-0.03, 0.01, 0]]
        tension: &squeeze {type: keyframes, times: [0, 0.3], values: [0, 6]}
      right:
        via: [[0.03, 0.09, 0], [0.03, 0.07, 0], [0.03, 0.05, 0], [0.03, 0.03, 0], [0.03, 0.01, 0]]
        tension: *squeeze
    pins:
      wrist:
        region: {type: box, min: [-0.05, 0.096, -0.02], max: [0.05, 0.11, 0.02]}
        motion: {type: keyframes, interpolation: cubic, times: [0.35, 0.9], values: [[0, 0, 0], [0, 0.07, 0]]}
  ball:
    type: mpm
    shape: {type: sphere, center: [0, 0.023, 0], radius: 0.023}
    material: {youngs_modulus: 2e4, density: 500, viscosity: 5, friction: 0.9}
colliders:
  floor: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}}
view: {colors: {hand: "#4a7fd6", ball: "#f2683c"}, camera: {azimuth: 20, elevation: 12}}
