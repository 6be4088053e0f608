"""This package chooses rows of finished datasets, and turns them into samples."""

from raydata.training.compat.pickles import released_names

__getattr__ = released_names(__name__)
