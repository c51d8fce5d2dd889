# A fabric swatch, clamped along one side, droops and is then pulled.
duration: 0.3
fps: 50
air: {drag: 10}
bodies:
  swatch:
    type: cloth
    shape: {type: grid, origin: [-0.01, 0, 0], u: [0.11, 0, 0], v: [0, 0, 0.06], resolution: [11, 6]}
    material: {area_density: 0.2, stretch_stiffness: 20, bending_stiffness: 2e-3, damping: 1e-5}
    self_collision: false
    pins:
      clamp: {region: {type: box, min: [-1, -1, -1], max: [0, 1, 1]}}
    loads:
      pull:
        region: {type: box, min: [0.1, -1, -1], max: [1, 1, 1]}
        force: {type: keyframes, times: [0.15, 0.25], values: [[0, 0, 0], [0.3, 0, 0]]}
markers:
  middle: {body: swatch, at: [0.05, 0, 0.03]}
  tip: {body: swatch, at: [0.1, 0, 0.03]}
