# Finds the draught that moves a hanging flag, from one video of it. The footage is simulated.
scene:
  duration: 1
  fps: 30
  air: {drag: 3}
  bodies:
    flag:
      type: cloth
      shape: {type: grid, origin: [0, 0.4, 0], u: [0.3, 0, 0], v: [0, -0.4, 0], resolution: [9, 12]}
      material: {area_density: 0.15, stretch_stiffness: 100, bending_stiffness: 2e-5}
      self_collision: false
      pins:
        rail: {region: {type: box, min: [-1, 0.399, -1], max: [1, 1, 1]}}
      loads:
        draught:
          region: {type: box, min: [-1, -1, -1], max: [1, 1, 1]}
          force: {type: field, points: [2, 2, 1], times: [0, 0.25, 0.5, 0.75, 1]}
  sensors:
    side: {type: camera, size: [480, 480], focal: 650, position: [0.6, 0.3, 0.7], look_at: [0.15, 0.2, 0]}
parameters:
  draught: {path: bodies.flag.loads.draught.force.values, bounds: [-0.3, 0.3]}
objective:
  - {type: video, sensor: side, masks: ../assets/flag_masks, frames: ../assets/flag_simulated.mp4}
optimizer: {method: lbfgs, iterations: 30}
