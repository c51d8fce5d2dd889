# A jelly starfish, made from a mesh, drops onto a bar and tumbles off.
duration: 1.2
domain: {min: [-0.4, -0.03, -0.4], max: [0.4, 0.5, 0.4], cell: 0.01, walls: open}
bodies:
  starfish:
    type: mpm
    shape: {type: mesh, file: ../assets/starfish_mm.ply, units: mm, rotate: [10, 0, 0], center: [0, 0.22, 0]}
    material: {model: corotated, youngs_modulus: 1.5e4, poisson_ratio: 0.35, density: 1050, viscosity: 10}
colliders:
  floor: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}, friction: 0.6}
  bar: {shape: {type: capsule, from: [-0.03, 0.08, -0.12], to: [-0.03, 0.08, 0.12], radius: 0.02}, friction: 0.4}
view: {colors: {starfish: "#f2683c"}, camera: {azimuth: 25, elevation: 24, zoom: 1.1}}
