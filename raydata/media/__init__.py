"""Pixel, download and text code. It knows nothing of Ray or of where data is stored."""
