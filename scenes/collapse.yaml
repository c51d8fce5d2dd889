# A column of sand beside a smooth wall collapses on a rough floor.
dimensions: 2
duration: 0.6
fps: 25
domain: {min: [0, 0], max: [0.5, 0.15], cell: 0.005, walls: slip}
bodies:
  sand:
    type: mpm
    shape: {type: box, min: [0, 0], max: [0.1, 0.1]}
    material: {model: sand, youngs_modulus: 3e5, density: 1600, friction_angle: 22}
colliders:
  floor: {shape: {type: plane, point: [0, 0], normal: [0, 1]}, friction: 1}
view: {colors: {sand: "#d9b168"}}
