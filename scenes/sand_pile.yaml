# Sand runs out of a funnel, and heaps up on the floor.
duration: 1.5
fps: 30
domain: {min: [-0.25, -0.02, -0.25], max: [0.25, 0.32, 0.25], cell: 0.008, walls: open}
bodies:
  sand:
    type: mpm
    shape: {type: cylinder, from: [0, 0.18, 0], to: [0, 0.245, 0], radius: 0.054}
    material: {model: sand, youngs_modulus: 2e5, density: 1600, friction_angle: 38}
colliders:
  floor: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}, friction: 1}
  funnel:  # an open mesh with no thickness
    shape: {type: mesh, file: ../assets/funnel_mm.ply, units: mm, translate: [0, 0.09, 0]}
    friction: 0.1
view: {colors: {sand: "#d9b168"}, translucent: [funnel], camera: {elevation: 16, zoom: 0.9}}
