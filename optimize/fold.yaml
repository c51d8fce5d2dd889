# Find the paths of two grippers that fold a sheet onto itself, corner on corner.
scene:
  duration: 1.1
  fps: 30
  air: {drag: 8}
  bodies:
    sheet:
      type: cloth
      shape: {type: grid, origin: [0, 0.002, 0], u: [0.3, 0, 0], v: [0, 0, 0.3], resolution: [12, 12]}
      material: {area_density: 0.2, stretch_stiffness: 30, bending_length: 0.026, damping: 1e-3, thickness: 0.004}
      pins:  # at the start, they only lift their corners and put them back
        near: &gripper
          region: {type: sphere, center: [0, 0, 0], radius: 0.01}
          motion: {type: keyframes, interpolation: cubic, times: [0, 0.4, 0.8], values: [[0, 0, 0], [0.03, 0.1, 0], [0.03, 0.02, 0]]}
          release: 0.8
        far: {<<: *gripper, region: {type: sphere, center: [0, 0, 0.3], radius: 0.01}}
  colliders:
    table: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}, friction: 0.8}
  markers:
    near_left: {body: sheet, at: [0, 0.002, 0]}
    near_right: {body: sheet, at: [0.3, 0.002, 0]}
    far_left: {body: sheet, at: [0, 0.002, 0.3]}
    far_right: {body: sheet, at: [0.3, 0.002, 0.3]}
parameters:
  over: {path: "bodies.sheet.pins.*.motion.values[1]", bounds: [[0, 0.08, -0.02], [0.25, 0.16, 0.02]]}
  down: {path: "bodies.sheet.pins.*.motion.values[2]", bounds: [[0, 0.012, -0.02], [0.35, 0.04, 0.02]]}
objective:  # as they let go, and at the end
  - {type: distance, of: near_left, to: near_right, time: 0.8}
  - {type: distance, of: far_left, to: far_right, time: 0.8}
  - {type: distance, of: near_left, to: near_right}
  - {type: distance, of: far_left, to: far_right}
optimizer: {method: lbfgs, iterations: 15, learning_rate: 0.06}
