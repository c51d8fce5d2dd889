"""The terms of an objective, as differentiable functions of what a run recorded."""
