"""`compile`: tracing, rewrites, memory planning and replay."""
