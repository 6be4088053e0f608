"""`--boxes`: a small reader for each form of annotation, and their way into the references."""
