"""Filling a solid with finite elements, by Netgen and fTetWild."""
