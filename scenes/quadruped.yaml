# A four-legged robot treads on the spot. `optimize/trot.yaml` teaches it to go forwards.
duration: 2
fps: 30
gravity: [0, 0, -9.81]
bodies:
  dog:
    type: robot
    file: ../assets/quadruped.urdf
    base: free
    translate: [0, 0, 0.166]
    joints:  # Legs that lie across from each other move together.
      front_left_hip: &hip
        position: 0.6
        gains: [6, 0.2]
        target: &swing {type: waves, frequency: 2.5, offset: 0.6, amplitudes: [0.02], phases: [0]}
      front_left_knee: &knee {position: -1.2, gains: [6, 0.2], target: &lift {<<: *swing, offset: -1.2, amplitudes: [0.15]}}
      hind_right_hip: *hip
      hind_right_knee: *knee
      front_right_hip: &other_hip {<<: *hip, target: {<<: *swing, phases: [180]}}
      front_right_knee: &other_knee {<<: *knee, target: {<<: *lift, phases: [180]}}
      hind_left_hip: *other_hip
      hind_left_knee: *other_knee
colliders:
  floor: {shape: {type: plane, point: [0, 0, 0], normal: [0, 0, 1]}, friction: 0.8}
