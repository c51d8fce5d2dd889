"""Shapes as solids that can be measured and filled with particles."""
