# A steel cable, hinged at the top and released 10 degrees from vertical.
scene:
  duration: 2
  bodies:
    cable:
      type: rope
      shape: {type: line, from: [0, 0, 0], to: [0, -1, 0], segments: 100, rotate: [0, 0, 10]}
      material: {linear_density: 0.01, stretch_stiffness: 1e5, bending_stiffness: 1e-3, damping: 0, radius: 0.0006}
      self_collision: false
      pins: {hinge: {region: {type: sphere, center: [0, 0, 0], radius: 0.001}}}
  markers:
    tip: {body: cable, at: [0.173648, -0.984808, 0]}
parameters:
  bending: {path: bodies.cable.material.bending_stiffness}
  density: {path: bodies.cable.material.linear_density}
objective:
  - {type: position, of: tip, target: [0.1, -1, 0]}
