# A column of water collapses in a tank, and carries off a wooden block.
duration: 2
fps: 30
domain: {min: [0, 0, 0], max: [0.6, 0.45, 0.14], cell: 0.0125, walls: slip}
bodies:
  water:
    type: mpm
    shape: {type: box, min: [0, 0, 0], max: [0.2, 0.2, 0.14]}
    material: {model: fluid, bulk_modulus: 1e5, density: 1000, viscosity: 0.001}
  block:
    type: rigid
    shape: {type: box, min: [0.34, 0, 0.035], max: [0.44, 0.045, 0.105]}
    material: {density: 450, friction: 0.1}
view: {colors: {water: "#2f8fdd", block: "#c98a4b"}, camera: {azimuth: 20, elevation: 20, zoom: 1.2}}
