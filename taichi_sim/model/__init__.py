"""A scene as flat arrays, and the differentiable map from its numbers to them."""
