# One end of a cable is turned five times as it slackens, and the cable throws a loop.
duration: 2
fps: 30
air: {drag: 3}
bodies:
  cable:
    type: rope
    shape: {type: line, from: [0, 0, 0], to: [0.5, 0, 0], segments: 50}
    material: {linear_density: 0.03, stretch_stiffness: 200, bending_stiffness: 1e-3, bending_damping: 1e-3, radius: 0.004}
    pins:
      left: {region: {type: sphere, center: [0, 0, 0], radius: 0.002}, direction: [1, 0, 0]}
      right:
        region: {type: sphere, center: [0.5, 0, 0], radius: 0.002}
        direction: [1, 0, 0]
        motion: {type: keyframes, interpolation: cubic, times: [0, 1], values: [[0, 0, 0], [-0.25, 0, 0]]}
        rotation: {type: keyframes, times: [0, 1.5], values: [[0, 0, 0], [1800, 0, 0]]}
