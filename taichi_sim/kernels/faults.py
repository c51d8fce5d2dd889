"""How a kernel says what went wrong: a step reports point * FAULT_KINDS + kind, or else 0."""

FAULT_KINDS = 4
OUTSIDE = 1
INVERTED = TORN = SUNK = 2
"""One code for an inverted particle, torn cloth or rope, and a rigid body that has sunk in."""
TOO_FAST = 3
DEPTH_UNIT = 1e-9
"""The unit in which a step reports its penetration depth [m]."""
OVERCOME = 0.9
"""Penalty contact counts as overcome at this fraction of the overlap that would be a crossing."""
