"""Reading and writing robot files. Like `spec.py`, this belongs to the layer of `scene`."""
