# A tablecloth falls over a ball.
duration: 1.5
fps: 30
air: {drag: 1}
bodies:
  sheet:
    type: cloth
    shape: {type: grid, origin: [-0.35, 0.33, -0.35], u: [0.7, 0, 0], v: [0, 0, 0.7], resolution: [32, 32], rotate: [0, 10, 0]}
    material: {area_density: 0.2, stretch_stiffness: 100, bending_stiffness: 5e-6, thickness: 0.003}
colliders:
  ball: {shape: {type: sphere, center: [0.01, 0.15, 0], radius: 0.15}, friction: 0.6}
  floor: {shape: {type: plane, point: [0, 0, 0], normal: [0, 1, 0]}, friction: 0.4}
view: {colors: {sheet: "#d1322f"}, camera: {elevation: 22, zoom: 1.2}}
