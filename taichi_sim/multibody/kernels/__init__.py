"""The recursive algorithms and the step of a multibody system, with their adjoints."""
