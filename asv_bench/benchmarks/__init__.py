"""Benchmarks for airspeed velocity, which tracks them from commit to commit."""
