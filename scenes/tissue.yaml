# A soft block on a table is pressed on the left, in the middle and on the right, and then pushed sideways.
dimensions: 2
duration: 0.8
fps: 25
gravity: [0, 0]
air: {drag: 150}
domain: {min: [-0.03, -0.01], max: [0.13, 0.08], cell: 0.004, walls: open}
bodies:
  block:
    type: mpm
    shape: {type: box, min: [0, 0], max: [0.08, 0.048]}
    material: {youngs_modulus: 2e4, density: 1000}
    pins:
      table: {region: {type: plane, point: [0, 0], normal: [0, 1]}}
    loads:
      left:
        region: {type: box, min: [0.008, 0.044], max: [0.024, 0.05]}
        force: {type: keyframes, times: [0, 0.1, 0.2], values: [[0, 0], [0, -40], [0, 0]]}
      middle:
        region: {type: box, min: [0.032, 0.044], max: [0.048, 0.05]}
        force: {type: keyframes, times: [0.2, 0.3, 0.4], values: [[0, 0], [0, -40], [0, 0]]}
      right:
        region: {type: box, min: [0.056, 0.044], max: [0.072, 0.05]}
        force: {type: keyframes, times: [0.4, 0.5, 0.6], values: [[0, 0], [0, -40], [0, 0]]}
      side:
        region: {type: box, min: [0, 0.016], max: [0.004, 0.04]}
        force: {type: keyframes, times: [0.6, 0.75], values: [[0, 0], [50, 0]]}
markers:  # on its surface
  top_0: {body: block, at: [0, 0.048]}
  top_1: {body: block, at: [0.01, 0.048]}
  top_2: {body: block, at: [0.02, 0.048]}
  top_3: {body: block, at: [0.03, 0.048]}
  top_4: {body: block, at: [0.04, 0.048]}
  top_5: {body: block, at: [0.05, 0.048]}
  top_6: {body: block, at: [0.06, 0.048]}
  top_7: {body: block, at: [0.07, 0.048]}
  top_8: {body: block, at: [0.08, 0.048]}
  left_1: {body: block, at: [0, 0.012]}
  left_2: {body: block, at: [0, 0.024]}
  left_3: {body: block, at: [0, 0.036]}
  right_1: {body: block, at: [0.08, 0.012]}
  right_2: {body: block, at: [0.08, 0.024]}
  right_3: {body: block, at: [0.08, 0.036]}
