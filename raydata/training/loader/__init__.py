"""This package decodes an epoch's batches, and brings them to a device."""
