"""Robots: trees of rigid links, read from URDF or MJCF, in joint coordinates."""
