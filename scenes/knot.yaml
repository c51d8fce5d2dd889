# An overhand knot is pulled tight, and stays a knot.
duration: 1
fps: 30
gravity: [0, 0, 0]
air: {drag: 20}
bodies:
  cord:
    type: rope
    shape: {type: polyline, file: ../assets/overhand_knot.csv, segments: 100}
    material: {linear_density: 0.03, stretch_stiffness: 50, bending_stiffness: 2e-5, radius: 0.004, friction: 0.2}
    pins:
      left:
        region: {type: plane, point: [-0.1499, 0, 0], normal: [1, 0, 0]}
        motion: {type: keyframes, interpolation: cubic, times: [0, 1], values: [[0, 0, 0], [-0.145, 0, 0]]}
      right:
        region: {type: plane, point: [0.1499, 0, 0], normal: [-1, 0, 0]}
        motion: {type: keyframes, interpolation: cubic, times: [0, 1], values: [[0, 0, 0], [0.145, 0, 0]]}
markers:
  middle: {body: cord, at: [0, 0.015, 0]}
view: {colors: {cord: "#e2572b"}, trails: 0, camera: {azimuth: 18, elevation: 24, zoom: 2.1}}
