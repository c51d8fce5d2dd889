# Teach the walker to go left or right as its goal says, on any floor and however stiff it is.
scene:
  dimensions: 2
  duration: 1
  fps: 50
  goal: [1, 0]
  domain: {min: [-3, -0.05], max: [3, 1], cell: 0.0125, walls: open}
  bodies:
    walker:  # that of scenes/walker.yaml, with a network for each muscle
      type: mpm
      shape:
        type: union
        of:
          - {type: box, min: [0, 0.07], max: [0.24, 0.13]}
          - {type: box, min: [0, 0], max: [0.05, 0.07]}
          - {type: box, min: [0.19, 0], max: [0.24, 0.07]}
      material: {youngs_modulus: 6e4, poisson_ratio: 0.3, density: 1000, viscosity: 120}
      muscles:
        hind_back: &muscle
          region: {type: box, min: [0, 0], max: [0.025, 0.07]}
          direction: [0, 1]
          strength: 2.4e4
          signal:
            type: policy
            hidden: [16]
            observe:
              - {type: clock, frequency: 5, scale: 0.5}
              - {type: clock, frequency: 5, scale: 0.5, times_goal: [1, 0]}
              - {type: position, of: nose, relative_to: tail, scale: 0.1}  # how it tilts
              - {type: velocity, of: walker, scale: 2}
        hind_front: {<<: *muscle, region: {type: box, min: [0.025, 0], max: [0.05, 0.07]}}
        fore_back: {<<: *muscle, region: {type: box, min: [0.19, 0], max: [0.215, 0.07]}}
        fore_front: {<<: *muscle, region: {type: box, min: [0.215, 0], max: [0.24, 0.07]}}
  colliders:
    floor: {shape: {type: plane, point: [0, 0], normal: [0, 1]}, friction: 0.8}
  markers:
    tail: {body: walker, at: [0, 0.1]}
    nose: {body: walker, at: [0.24, 0.1]}
parameters:
  networks: {path: bodies.walker.muscles.*.signal.weights}
objective:
  - {type: travel, of: walker, direction: goal}
cases:
  left: {set: {scene.goal: [-1, 0]}}
randomize:
  friction: {path: colliders.floor.friction, bounds: [0.5, 1]}
  stiffness: {path: bodies.walker.material.youngs_modulus, bounds: [4.5e4, 8e4], scale: log}
worlds: 3
optimizer: {method: adam, iterations: 50, learning_rate: 0.01, clip: 2, schedule: cosine}
