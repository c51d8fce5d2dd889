"""The terms that solids add to the potential of an implicit step."""
