"""Robots in implicit steps. Their explicit steps are those of `multibody`."""
