# Find the shot with which the white ball sends the red one to a given spot.
scene:
  duration: 0.8
  bodies:
    white:
      type: rigid
      shape: {type: sphere, center: [0, 0.0286, 0], radius: 0.0286}
      material: &ball {density: 1700, friction: 0.06, restitution: 0.95}
      velocity: [1, 0, 0.05]
    red:
      type: rigid
      shape: {type: sphere, center: [0.25, 0.0286, 0], radius: 0.0286}
      material: *ball
  colliders:  # a pair takes the geometric mean: 0.2 and 0.3 between a ball and the cloth
    cloth: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}, friction: 0.67, restitution: 0.1}
  view: {colors: {white: white, red: "#c8281e", cloth: "#2c7a4b"}, camera: {elevation: 50, azimuth: 0}}
parameters:
  forwards: {path: "bodies.white.velocity[0]", bounds: [0.5, 2]}
  sideways: {path: "bodies.white.velocity[2]", bounds: [-0.4, 0.4]}
objective:
  - {type: position, of: red, target: [0.6, 0.0286, 0.2]}
optimizer: {method: lbfgs, iterations: 20}
