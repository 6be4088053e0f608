"""This package decides the order of an epoch, and where a pass through it stands."""
