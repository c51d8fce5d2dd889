# Find the flick of the wrist that brings a hanging rope's tip to a target.
scene:
  duration: 0.7
  bodies:
    whip:
      type: rope
      shape: {type: line, from: [0, 1, 0], to: [0, 0.5, 0], segments: 25}
      material: {linear_density: 0.03, stretch_stiffness: 50, bending_stiffness: 2e-5, radius: 0.005}
      pins:
        hand:
          region: {type: sphere, center: [0, 1, 0], radius: 0.001}
          motion: {type: keyframes, interpolation: cubic, times: [0, 0.2, 0.4, 0.6], values: [[0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0]]}
  markers:
    tip: {body: whip, at: [0, 0.5, 0]}
parameters:
  flick: {path: "bodies.whip.pins.hand.motion.values[1:]", bounds: [-0.2, 0.2]}
objective:
  - {type: position, of: tip, target: [0.5, 1, 0.15]}
optimizer: {method: adam, iterations: 60, learning_rate: 0.03}
