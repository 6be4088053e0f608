"""This package changes a dataset that exists: it appends, updates, retries and repairs."""
