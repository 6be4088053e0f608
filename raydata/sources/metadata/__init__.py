"""This package gives files their labels, captions, splits and boxes."""
