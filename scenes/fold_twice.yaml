# Grippers fold a sheet in half, let go, take the two layers and fold them again.
duration: 2.6
fps: 30
air: {drag: 3}
bodies:
  sheet:
    type: cloth
    shape: {type: grid, origin: [0, 0.0015, 0], u: [0.4, 0, 0], v: [0, 0, 0.4], resolution: [20, 20]}
    material: {area_density: 0.2, stretch_stiffness: 50, bending_stiffness: 1e-6, thickness: 0.003, friction: 0.5}
    pins:
      first:
        region: {type: box, min: [-0.01, -0.01, -0.01], max: [0.01, 0.02, 0.41]}
        motion: {type: keyframes, interpolation: cubic, times: [0, 0.5, 1], values: [[0, 0, 0], [0.2, 0.16, 0], [0.39, 0.015, 0]]}
        release: 1
      second:
        region: {type: box, min: [0.1, -0.01, -0.03], max: [0.5, 0.05, 0.01]}
        motion: {type: keyframes, interpolation: cubic, times: [1.3, 1.8, 2.3], values: [[0, 0, 0], [0, 0.16, 0.2], [0, 0.04, 0.38]]}
        rotation: {type: keyframes, interpolation: cubic, times: [1.3, 2.3], values: [[0, 0, 0], [180, 0, 0]]}
        pivot: [0.3, 0.005, 0]
        grab: 1.3
        release: 2.3
colliders:
  table: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}, friction: 0.8}
view: {colors: {sheet: "#15897c"}, camera: {azimuth: -35, elevation: 28, zoom: 1.1}}
