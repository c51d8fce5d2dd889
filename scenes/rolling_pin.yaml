# A rolling pin goes over a ball of dough, and comes back lower. forces.csv has the load on it.
duration: 2.4
fps: 30
domain: {min: [-0.2, -0.02, -0.15], max: [0.2, 0.1, 0.15], cell: 0.005, walls: open}
bodies:
  dough:
    type: mpm
    shape: {type: sphere, center: [0, 0.03, 0], radius: 0.03}
    material: {model: plasticine, youngs_modulus: 5e4, poisson_ratio: 0.35, yield_stress: 1500, density: 1100}
colliders:
  board: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}, friction: 0.9}
  pin:
    shape: {type: cylinder, from: [-0.08, 0.06, -0.09], to: [-0.08, 0.06, 0.09], radius: 0.03}
    friction: 0.9
    motion:
      type: keyframes
      times: [0, 1.1, 1.2, 2.4]
      values: [[0, 0, 0], [0.165, 0, 0], [0.165, -0.014, 0], [-0.02, -0.014, 0]]
    rotation:  # it rolls: 1 m is 1910°
      type: keyframes
      times: [0, 1.1, 1.2, 2.4]
      values: [[0, 0, 0], [0, 0, -315], [0, 0, -315], [0, 0, 38]]
view: {colors: {dough: "#f0dcae", pin: "#b9824f"}, camera: {azimuth: 20, elevation: 28, zoom: 0.7}}
