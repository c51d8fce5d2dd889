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
    material: {youngs_modulus: 6e4, poisson_ratio: 0.4, density: 1070}
    regions:
      sole:  # a layer that hardly stretches
        region: {type: box, min: [-1, -1, -1], max: [1, 0.005, 1]}
        material: {youngs_modulus: 4e5}
    chambers:
      air:  # the closed void in the mesh
        pressure: {type: keyframes, times: [0, 0.4], values: [0, 1.5e4]}
    pins:
      base: {region: {type: box, min: [-0.012, -0.01, -0.02], max: [0, 0.035, 0.02]}}
markers:
  tip: {body: finger, at: [0.096, 0.0135, 0]}
view: {colors: {finger: "#3fb6a8"}, camera: {azimuth: 15, elevation: 12}}
