# A cloth is wrung through two full turns by implicit steps, and never crosses itself.
duration: 2
fps: 30
dt: 0.008333333333333333  # 1/120
integrator: implicit
solver: {tolerance: 1e-5}
air: {drag: 2}
bodies:
  towel:
    type: cloth
    shape: {type: grid, origin: [-0.25, 0, -0.15], u: [0.5, 0, 0], v: [0, 0, 0.3], resolution: [32, 32]}
    material: {area_density: 0.2, stretch_stiffness: 100, bending_stiffness: 2e-6, thickness: 0.002, friction: 0.2}
    pins:
      left:
        region: {type: box, min: [-0.251, -0.01, -0.16], max: [-0.249, 0.01, 0.16]}
        motion: {type: keyframes, interpolation: cubic, times: [0, 2], values: [[0, 0, 0], [0.07, 0, 0]]}
        rotation: {type: keyframes, interpolation: cubic, times: [0, 2], values: [[0, 0, 0], [-360, 0, 0]]}
      right:
        region: {type: box, min: [0.249, -0.01, -0.16], max: [0.251, 0.01, 0.16]}
        motion: {type: keyframes, interpolation: cubic, times: [0, 2], values: [[0, 0, 0], [-0.07, 0, 0]]}
        rotation: {type: keyframes, interpolation: cubic, times: [0, 2], values: [[0, 0, 0], [360, 0, 0]]}
view: {colors: {towel: "#d98a1f"}, camera: {azimuth: 20, elevation: 25, zoom: 1.1}}
