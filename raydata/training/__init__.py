"""Readers that turn finished datasets into training batches."""
