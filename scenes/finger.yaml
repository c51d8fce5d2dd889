# A pneumatic finger from an STL in millimetres. Its chamber lies near its back, so air bends it.
duration: 0.5
fps: 50
gravity: [0, 0, 0]
air: {drag: 30}
domain: {min: [-0.012, -0.1, -0.04], max: [0.13, 0.06, 0.04], cell: 0.005, walls: open}
bodies:
  finger:
    type: mpm
    shape: {type: mesh, file: ../assets/finger_mm.stl, units: mm}
    material: {youngs_modulus: 4e4, poisson_ratio: 0.4, density: 1070}
    regions:
      sole:  # a layer that hardly stretches
        region: {type: box, min: [-1, -1, -1], max: [1, 0.005, 1]}
        material: {youngs_modulus: 5e5}
      rings:  # they keep it from ballooning
        region:
          type: union
          of:
            - {type: box, min: [0.013, -1, -1], max: [0.018, 1, 1]}
            - {type: box, min: [0.026, -1, -1], max: [0.031, 1, 1]}
            - {type: box, min: [0.039, -1, -1], max: [0.044, 1, 1]}
            - {type: box, min: [0.052, -1, -1], max: [0.057, 1, 1]}
            - {type: box, min: [0.065, -1, -1], max: [0.07, 1, 1]}
            - {type: box, min: [0.078, -1, -1], max: [0.083, 1, 1]}
            - {type: box, min: [0.09, -1, -1], max: [1, 1, 1]}
        material: {youngs_modulus: 5e5}
    chambers:
      air:  # the closed void in the mesh
        pressure: {type: keyframes, times: [0, 0.4], values: [0, 1.35e4]}
    pins:
      base: {region: {type: box, min: [-0.012, -0.01, -0.02], max: [0, 0.035, 0.02]}}
markers:
  tip: {body: finger, at: [0.096, 0.0135, 0]}
view: {colors: {finger: "#3fb6a8"}, camera: {azimuth: 15, elevation: 12}}
