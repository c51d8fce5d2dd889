# Find an arm's payload, and its joints' friction and motor inertia, from a log of their efforts.
scene:
  duration: 1
  gravity: [0, 0, -9.81]
  bodies:
    arm:
      type: robot
      file: ../assets/arm.urdf
      joints:
        waist: &held {target: 0, damping: 0.1, friction: 0.1, armature: 0.01}
        shoulder: *held
        elbow: *held
        pitch: *held
        roll: {target: 0}
        grip: {target: 0}
parameters:
  hand: {path: bodies.arm.links.hand.mass, bounds: [0.05, 1]}
  damping: {path: bodies.arm.joints.*.damping, bounds: [0, 2]}
  friction: {path: bodies.arm.joints.*.friction, bounds: [0, 2]}
  armature: {path: bodies.arm.joints.*.armature, bounds: [0, 0.1]}
objective:  # simulated, with noise
  - {type: inverse_dynamics, data: ../assets/arm_simulated.csv}
optimizer: {method: lbfgs}
