"""Contact between particles and obstacles."""
