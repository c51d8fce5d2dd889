# Finds a bar's modulus from a phone's video, and how the phone was held. The footage is simulated,
# from finite elements with a modulus of 3e5 Pa, and a phone turned by 3 degrees.
scene: ../scenes/wobble.yaml
parameters:
  stiffness: {path: bodies.bar.material.youngs_modulus, bounds: [5e4, 2e6], scale: log}
  viscosity: {path: bodies.bar.material.viscosity, bounds: [30, 1000], scale: log}
  aim: {path: sensors.phone.rotate, bounds: [-10, 10]}
objective:
  - {type: video, sensor: phone, masks: ../assets/wobble_masks, frames: ../assets/wobble_simulated.mp4}
