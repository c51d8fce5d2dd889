"""Scene and job files: YAML in, validated and typed specs out. Nothing here needs Taichi."""
