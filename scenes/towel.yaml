# An arm pinches a towel near its edge, and folds it over. Only friction holds it.
duration: 1.9
fps: 30
gravity: [0, 0, -9.81]
air: {drag: 4}
bodies:
  arm:
    type: robot
    file: ../assets/arm.urdf
    joints:  # The three hinges add up to π, which keeps the hand pointing down.
      waist: {target: 0}
      shoulder:
        position: 0.802
        target: &path
          type: keyframes
          times: [0, 0.1, 0.35, 0.65, 0.9, 1.15, 1.4, 1.6, 1.9]
          values: [0.802, 0.818, 0.818, 0.652, 0.524, 0.442, 0.503, 0.503, 0.279]
      elbow:
        position: 1.543
        target: {<<: *path, values: [1.543, 1.544, 1.544, 1.626, 1.755, 1.951, 2.068, 2.068, 1.982]}
      pitch:
        position: 0.797
        target: {<<: *path, values: [0.797, 0.779, 0.779, 0.863, 0.863, 0.749, 0.571, 0.571, 0.881]}
      roll: {target: 0}
      grip:
        position: 0.015
        target: {type: keyframes, times: [0.12, 0.32, 1.4, 1.55], values: [0.015, 0.002, 0.002, 0.02]}
        gains: [2000, 30]
    links: {left_finger: {friction: 1.2}, right_finger: {friction: 1.2}}
  towel:
    type: cloth
    shape: {type: grid, origin: [0.21, -0.05, 0.0015], u: [0.18, 0, 0], v: [0, 0.1, 0], resolution: [18, 10]}
    material: {area_density: 0.3, stretch_stiffness: 30, bending_length: 0.02, damping: 1e-3, thickness: 0.003}
colliders:
  table: {shape: {type: plane, point: [0, 0, 0], normal: [0, 0, 1]}, friction: 0.5}
markers:
  held: {body: towel, at: [0.39, 0, 0.0015]}
  lying: {body: towel, at: [0.21, 0, 0.0015]}
view: {colors: {towel: "#3fb6a8"}, camera: {azimuth: 15}}
