"""This package sizes, crops, flips and normalises a sample, and runs the user's transform."""
