# A 50 g weight bounces on a steel coil spring, whose wire of 1 mm carries it by twisting.
duration: 1
fps: 60
bodies:
  coil:
    type: rope
    shape: {type: helix, from: [0, 0, 0], to: [0, -0.04, 0], radius: 0.02, turns: 8, segments: 128}
    self_collision: false
    material: {linear_density: 6.17e-3, stretch_stiffness: 1.61e5, bending_stiffness: 1.006e-2, twist_stiffness: 7.76e-3, radius: 0.0005}
    pins:
      top: {region: {type: sphere, center: [0.02, 0, 0], radius: 0.001}, direction: [0, -0.04, 1]}
    loads:
      weight: {region: {type: box, min: [-1, -1, -1], max: [1, -0.0352, 1]}, mass: 0.05}
markers:
  end: {body: coil, at: [0.02, -0.04, 0]}
