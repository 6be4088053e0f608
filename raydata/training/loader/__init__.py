"""This package decodes an epoch's batches, and brings them to a device."""

from raydata.training.compat.pickles import released_names

__getattr__ = released_names(__name__)
