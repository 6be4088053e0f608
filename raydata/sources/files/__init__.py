"""This package finds the files in folders, buckets and archives, and reads the small ones."""
