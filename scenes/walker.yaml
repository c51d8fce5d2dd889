# A 2D soft robot that marches on the spot, because all its muscles move alike.
dimensions: 2
duration: 2
fps: 50
domain: {min: [-1, -0.05], max: [3, 1], cell: 0.0125, walls: open}
bodies:
  walker:
    type: mpm
    shape:  # 0.24 m long
      type: union
      of:
        - {type: box, min: [0, 0.07], max: [0.24, 0.13]}
        - {type: box, min: [0, 0], max: [0.05, 0.07]}
        - {type: box, min: [0.19, 0], max: [0.24, 0.07]}
    lattice: {points: [4, 3]}  # for optimize/codesign.yaml; it starts undeformed
    material: {youngs_modulus: 6e4, poisson_ratio: 0.3, density: 1000, viscosity: 120}
    muscles:  # two side by side in each leg: together they lift it, against each other they swing it
      hind_back: &muscle
        region: {type: box, min: [0, 0], max: [0.025, 0.07]}
        direction: [0, 1]
        strength: 2.4e4
        signal: {type: waves, frequency: 5, amplitudes: [0.3], phases: [0]}
      hind_front: {<<: *muscle, region: {type: box, min: [0.025, 0], max: [0.05, 0.07]}}
      fore_back: {<<: *muscle, region: {type: box, min: [0.19, 0], max: [0.215, 0.07]}}
      fore_front: {<<: *muscle, region: {type: box, min: [0.215, 0], max: [0.24, 0.07]}}
colliders:
  floor: {shape: {type: plane, point: [0, 0], normal: [0, 1]}, friction: 0.8}
markers:
  tail: {body: walker, at: [0, 0.1]}
  nose: {body: walker, at: [0.24, 0.1]}
