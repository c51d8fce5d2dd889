"""Rigid bodies and robots in joint coordinates, with contact as a complementarity problem."""
