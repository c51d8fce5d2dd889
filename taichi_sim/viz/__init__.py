"""Pictures and videos of runs and jobs."""
