# Cusick's drape test: a 30 cm disc of cotton hangs over an 18 cm support.
duration: 1
fps: 30
air: {drag: 8}
bodies:
  cloth:
    type: cloth
    shape: {type: mesh, file: ../assets/drape_disc.obj}
    material: {fabric: cotton, damping: 0}
    pins:
      support: {region: {type: cylinder, from: [0, -0.01, 0], to: [0, 0.01, 0], radius: 0.0901}}
