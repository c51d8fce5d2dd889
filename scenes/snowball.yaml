# A snowball bursts on a post, and its pieces fall to the ground.
duration: 0.5
fps: 100
domain: {min: [-0.3, -0.02, -0.5], max: [0.8, 0.6, 0.5], cell: 0.008, walls: slip}
bodies:
  snowball:
    type: mpm
    shape: {type: sphere, center: [0, 0, 0], radius: 0.05, rotate: [25, 35, 10], translate: [-0.14, 0.16, 0.01]}
    material: {model: snow, youngs_modulus: 5e4, density: 400}
    velocity: [3, 0.3, 0]
colliders:
  ground: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}, friction: 1}
  post: {shape: {type: cylinder, from: [0, 0, 0], to: [0, 0.26, 0], radius: 0.025}, friction: 0.6}
view: {colors: {snowball: "#f4f8ff", ground: "#8fa3b8", post: "#8a5a3c"}, camera: {azimuth: -25, elevation: 20}}
