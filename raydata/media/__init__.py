"""This package works on pixels, video, sound and the shapes of objects, in Python and in the
kernel. It knows nothing of Ray or of where data is stored."""
