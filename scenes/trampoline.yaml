# A jelly bounces on a trampoline.
duration: 0.8
fps: 50
domain: {min: [-0.3, -0.2, -0.3], max: [0.3, 0.4, 0.3], cell: 0.012, walls: open}
bodies:
  mat:
    type: cloth
    shape: {type: grid, origin: [-0.15, 0, -0.15], u: [0.3, 0, 0], v: [0, 0, 0.3], resolution: [20, 20]}
    material: {area_density: 0.5, stretch_stiffness: 400, thickness: 0.005, friction: 0.6}
    self_collision: false
    pins:
      frame:
        region:
          type: difference
          of:
            - {type: box, min: [-0.155, -0.005, -0.155], max: [0.155, 0.005, 0.155]}
            - {type: box, min: [-0.145, -1, -0.145], max: [0.145, 1, 0.145]}
  jelly:
    type: mpm
    shape: {type: box, min: [-0.035, -0.035, -0.035], max: [0.035, 0.035, 0.035], rotate: [15, 20, 10], translate: [0, 0.16, 0]}
    material: {youngs_modulus: 2e4, density: 1000}
view: {colors: {jelly: "#e8435a", mat: "#3a4a63"}, camera: {elevation: 18}}
