# White, in parallel projection and without labels, for print.
background: white
ground: white
grid: false
labels: false
trails: 0
camera: {fov: 0}
samples: 32
