# Sand falls into a hammock that hangs by its two ends.
duration: 0.8
fps: 30
air: {drag: 1}
domain: {min: [-0.4, -0.3, -0.4], max: [0.4, 0.3, 0.4], cell: 0.01, walls: slip}
bodies:
  hammock:
    type: cloth
    shape: {type: grid, origin: [-0.15, 0, -0.13], u: [0.3, 0, 0], v: [0, 0, 0.26], resolution: [20, 18]}
    material: {area_density: 0.3, stretch_stiffness: 300, thickness: 0.003, friction: 0.6}
    self_collision: false
    pins:
      left:
        region: {type: box, min: [-0.155, -0.005, -0.135], max: [-0.145, 0.005, 0.135]}
      right:
        region: {type: box, min: [0.145, -0.005, -0.135], max: [0.155, 0.005, 0.135]}
  sand:
    type: mpm
    shape: {type: cylinder, from: [0, 0.02, 0], to: [0, 0.11, 0], radius: 0.04}
    material: {model: sand, youngs_modulus: 1e5, density: 1600, friction_angle: 35}
view: {colors: {sand: "#d9b168", hammock: "#3f8f7a"}, camera: {azimuth: 25, elevation: 28}}
