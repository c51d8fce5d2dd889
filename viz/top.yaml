# Straight from above.
camera: {azimuth: 0, elevation: 90, fov: 0}
