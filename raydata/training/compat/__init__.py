"""This package holds what released programs rely on, and we would not write again."""
