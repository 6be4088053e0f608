"""This package chooses rows of finished datasets, and turns them into samples."""
