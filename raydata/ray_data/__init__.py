"""These are the steps for a user's own Ray Data pipeline: read, decode, embed and write."""
