"""Solids: quadratic finite elements, in implicit and static steps."""
