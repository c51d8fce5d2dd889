# A hanging strip is lowered onto the floor, where it piles up on itself.
duration: 2
fps: 30
air: {drag: 1}
bodies:
  strip:
    type: cloth
    shape: {type: grid, origin: [0, 0.01, 0], u: [0.01, 0.8, 0], v: [0, 0, 0.1], resolution: [80, 6]}
    material: {area_density: 0.2, stretch_stiffness: 50, bending_stiffness: 2e-6, thickness: 0.003, friction: 0.6}
    pins:
      hand:
        region: {type: box, min: [-1, 0.805, -1], max: [1, 1, 1]}
        motion: {type: keyframes, times: [0, 1.6], values: [[0, 0, 0], [0, -0.74, 0]]}
        release: 1.6
colliders:
  floor: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}, friction: 0.6}
view: {colors: {strip: "#7a4bc2"}, camera: {azimuth: 25, elevation: 14, zoom: 3.2, target: [0, 0.07, 0.05]}}
