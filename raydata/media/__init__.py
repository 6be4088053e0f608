"""This package decodes, resizes and encodes pictures and video. It knows nothing of Ray or of where
data is stored."""
