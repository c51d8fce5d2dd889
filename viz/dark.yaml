# A dark studio, for slides.
background: "#14171d"
ground: "#343a46"
light: {elevation: 50, softness: 9}
