# A column of water collapses into a pool, and its wave tosses a floating wooden block.
duration: 1.5
fps: 30
domain: {min: [0, 0, 0], max: [0.6, 0.5, 0.15], cell: 0.015, walls: slip}
bodies:
  water:
    type: mpm
    shape:
      type: union
      of:
        - {type: box, min: [0, 0, 0], max: [0.15, 0.225, 0.15]}
        - {type: box, min: [0, 0, 0], max: [0.6, 0.045, 0.15]}
    material: {model: fluid, bulk_modulus: 1e5, density: 1000, viscosity: 0.001}
  block:
    type: rigid
    shape: {type: box, min: [0.34, 0.045, 0.04], max: [0.44, 0.09, 0.11]}
    material: {density: 450, friction: 0.1}
view: {colors: {water: "#2f8fdd", block: "#c98a4b"}, camera: {azimuth: 15, elevation: 22, zoom: 0.9}}
