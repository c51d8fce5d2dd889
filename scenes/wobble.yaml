# A silicone bar is let go from level, and a phone films it as it wobbles.
duration: 0.6
fps: 120
domain: {min: [-0.02, -0.12, -0.03], max: [0.14, 0.06, 0.06], cell: 0.01, walls: open}
bodies:
  bar:
    type: mpm
    shape: {type: box, min: [0, 0, 0], max: [0.1, 0.02, 0.03]}
    material: {youngs_modulus: 1.5e6, poisson_ratio: 0.4, density: 1070, viscosity: 300}
    pins:
      clamp: {region: {type: box, min: [-1, -1, -1], max: [0, 1, 1]}}
markers:
  tip: {body: bar, at: [0.1, 0.01, 0.015]}
sensors:
  phone: {type: camera, size: [540, 960], focal: 800, position: [0.07, 0.04, 0.25], look_at: [0.05, 0, 0.015]}
