# Finds a finger's modulus and viscosity from the IMU in its tip, as a tendon bends it and lets go.
# The log is simulated, with noise, from 2e5 Pa and 150 Pa s. Its clock is 12 ms behind.
scene:
  duration: 0.5
  fps: 200
  gravity: [0, 0, -9.81]
  domain: {min: [-0.02, -0.06, -0.06], max: [0.1, 0.08, 0.08], cell: 0.01, walls: open}
  bodies:
    finger:
      type: mpm
      shape: {type: box, min: [0, 0, 0], max: [0.08, 0.02, 0.02]}
      material: {youngs_modulus: 2.6e5, poisson_ratio: 0.4, density: 1070, viscosity: 300}
      pins:
        base: {region: {type: box, min: [-1, -1, -1], max: [0, 1, 1]}}
      tendons:
        cable:
          via: [[0, 0.01, 0.017], [0.04, 0.01, 0.017], [0.078, 0.01, 0.017]]
          tension: {type: keyframes, times: [0, 0.15, 0.2, 0.22], values: [0, 2, 2, 0]}
  sensors:
    chip: {type: imu, on: finger, at: [0.07, 0.01, 0.01]}
parameters:
  stiffness: {path: bodies.finger.material.youngs_modulus, bounds: [1e5, 5e5], scale: log}
  viscosity: {path: bodies.finger.material.viscosity, bounds: [30, 600], scale: log}
  lag: {path: sensors.chip.time_offset, bounds: [-0.02, 0.02]}
objective:
  - {type: sensor, of: chip, data: ../assets/imu_simulated.csv}
