# A flag flaps in a gusty wind.
duration: 2
fps: 30
air:
  density: 1.2
  wind: {type: waves, frequency: 1.5, offset: [6, 0.5, 0], amplitudes: [[1, 0, 2], [0, 0.5, 1.5]]}
bodies:
  flag:
    type: cloth
    shape: {type: grid, origin: [0, 0.6, 0], u: [0.6, 0, 0], v: [0, 0.4, 0], resolution: [24, 16]}
    material: {area_density: 0.1, stretch_stiffness: 100, bending_stiffness: 2e-6, thickness: 0.005}
    pins:
      hoist: {region: {type: box, min: [-0.01, 0, -0.01], max: [0, 2, 0.01]}}
colliders:
  pole: {shape: {type: capsule, from: [-0.012, 0.4, 0], to: [-0.012, 1.02, 0], radius: 0.008}}
view: {colors: {flag: "#1f6fc4"}, camera: {azimuth: 12, elevation: 12}}
