# An arm with two soft fingers closes them on a ball of 20 g, and lifts it.
duration: 0.8
fps: 30
gravity: [0, 0, -9.81]
domain: {min: [0.24, -0.08, -0.012], max: [0.36, 0.08, 0.2], cell: 0.006, walls: open}
bodies:
  arm:
    type: robot
    file: ../assets/arm.urdf
    joints:
      waist: {target: 0}
      shoulder: {position: 0.482, target: &lift {type: keyframes, interpolation: cubic, times: [0.25, 0.75], values: [0.482, 0.257]}}
      elbow: {position: 1.911, target: {<<: *lift, values: [1.911, 1.729]}}
      pitch: {position: 0.749, target: {<<: *lift, values: [0.749, 1.156]}}
      roll: {target: 0}
      grip: {position: 0.024, target: {type: keyframes, times: [0, 0.2], values: [0.024, 0.004]}, gains: [2000, 30]}
  left: &finger
    type: mpm
    shape: {type: box, min: [0.285, 0.022, 0.004], max: [0.315, 0.04, 0.055]}
    material: {youngs_modulus: 1.5e5, density: 1100, viscosity: 30, friction: 1}
  right: {<<: *finger, shape: {type: box, min: [0.285, -0.04, 0.004], max: [0.315, -0.022, 0.055]}}
  ball: {type: rigid, shape: {type: sphere, center: [0.3, 0, 0.02], radius: 0.02}, mass: 0.02}
attachments:  # The arm's own fingers carry the soft ones.
  left_mount: {body: left, region: &top {type: box, min: [0, -1, 0.046], max: [1, 1, 1]}, to: arm.left_finger}
  right_mount: {body: right, region: *top, to: arm.right_finger}
colliders:
  table: {shape: {type: plane, point: [0, 0, 0], normal: [0, 0, 1]}}
view: {colors: {left: "#3fb6a8", right: "#3fb6a8"}, camera: {azimuth: 70}}
