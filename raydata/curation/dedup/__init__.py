"""This package finds and marks the rows that are copies of others."""
