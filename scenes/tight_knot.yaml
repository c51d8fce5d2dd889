# An overhand knot is pulled with 100 times the cord's weight, by implicit steps.
duration: 1
fps: 30
dt: 0.008333333333333333  # 1/120
integrator: implicit
air: {drag: 20}
bodies:
  cord:
    type: rope
    shape: {type: polyline, file: ../assets/overhand_knot.csv, segments: 100}
    material: {linear_density: 0.03, stretch_stiffness: 2000, bending_stiffness: 2e-5, radius: 0.004, friction: 0.2}
    pins:
      left: {region: {type: plane, point: [-0.1499, 0, 0], normal: [1, 0, 0]}}
    loads:
      pull:  # the cord weighs 0.187 N
        region: {type: plane, point: [0.1499, 0, 0], normal: [-1, 0, 0]}
        force: {type: keyframes, times: [0, 0.4, 0.8], values: [[0.1, 0, 0], [1, 0, 0], [18.7, 0, 0]]}
view: {colors: {cord: "#e2572b"}, trails: 0, camera: {azimuth: 18, elevation: 24, zoom: 1.6}}
