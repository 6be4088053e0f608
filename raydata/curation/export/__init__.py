"""This package writes a dataset's rows as ordinary files."""
