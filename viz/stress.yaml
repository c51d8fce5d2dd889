# Where the material is loaded.
color: stress
colormap: turbo
trails: 0
