"""This package joins a Ray cluster, and runs the workers in pools of actors there."""
