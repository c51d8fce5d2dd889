# A ball on a load cell is pressed 10 mm into plasticine, and drawn back.
duration: 0.5
fps: 50
domain: {min: [-0.05, -0.0125, -0.05], max: [0.05, 0.05, 0.05], cell: 0.00625, walls: open}
contact: {stiffness: 2e7}  # fixed, because its give adds to the sample's, and `auto` follows the modulus
bodies:
  sample:
    type: mpm
    shape: {type: cylinder, from: [0, 0, 0], to: [0, 0.025, 0], radius: 0.025}
    material: {model: plasticine, youngs_modulus: 1e5, yield_stress: 2000, density: 1300}
colliders:
  table: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}, friction: 0.6}
  probe:
    shape: {type: sphere, center: [0, 0.04, 0], radius: 0.015}
    friction: 0.3
    motion: {type: keyframes, times: [0, 0.35, 0.5], values: [[0, 0, 0], [0, -0.01, 0], [0, -0.005, 0]]}
