"""Inverse problems: objectives, optimisers and the gradient check."""
