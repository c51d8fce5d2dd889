# A soft robot on four legs that marches on the spot, because all its muscles move alike.
duration: 1.5
fps: 40
domain: {min: [-1, -0.05, -1], max: [2, 0.5, 1], cell: 0.02, walls: open}
bodies:
  crawler:
    type: mpm
    shape:  # 0.2 m long
      type: union
      of:
        - {type: box, min: [0, 0.06, 0], max: [0.2, 0.1, 0.14]}
        - {type: box, min: [0, 0, 0], max: [0.06, 0.06, 0.04]}
        - {type: box, min: [0, 0, 0.1], max: [0.06, 0.06, 0.14]}
        - {type: box, min: [0.14, 0, 0], max: [0.2, 0.06, 0.04]}
        - {type: box, min: [0.14, 0, 0.1], max: [0.2, 0.06, 0.14]}
    material: {youngs_modulus: 6e4, poisson_ratio: 0.3, density: 1000, viscosity: 120}
    muscles:  # in the back and the front of each pair of legs
      hind_back: &muscle
        region: {type: box, min: [0, 0, 0], max: [0.03, 0.06, 0.14]}
        direction: [0, 1, 0]
        strength: 2.4e4
        signal: {type: waves, frequency: 5, amplitudes: [0.3], phases: [0]}
      hind_front: {<<: *muscle, region: {type: box, min: [0.03, 0, 0], max: [0.06, 0.06, 0.14]}}
      fore_back: {<<: *muscle, region: {type: box, min: [0.14, 0, 0], max: [0.17, 0.06, 0.14]}}
      fore_front: {<<: *muscle, region: {type: box, min: [0.17, 0, 0], max: [0.2, 0.06, 0.14]}}
colliders:
  floor: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}, friction: 0.8}
