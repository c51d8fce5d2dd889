# A clamped cable that remembers its coil swings on from where a simulated recording of five markers begins.
duration: 0.5
integrator: implicit
dt: 0.0025
initial: {recording: ../assets/cable_simulated.csv}
fps: 100
bodies:
  cable:
    type: rope
    shape: {type: line, from: [0, 0, 0], to: [0.3, 0, 0], segments: 15}
    material: {linear_density: 0.03, stretch_stiffness: 500, bending_stiffness: 1e-3, bending_damping: 0.01, rest_curvature: [0, 0], radius: 0.003}
    self_collision: false
    pins:
      clamp: {region: {type: sphere, center: [0, 0, 0], radius: 0.001}, direction: [1, 0, 0]}
markers:
  m1: {body: cable, at: [0.06, 0, 0]}
  m2: {body: cable, at: [0.12, 0, 0]}
  m3: {body: cable, at: [0.18, 0, 0]}
  m4: {body: cable, at: [0.24, 0, 0]}
  m5: {body: cable, at: [0.3, 0, 0]}
