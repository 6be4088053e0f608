"""This package adds, corrects and drops the columns of a finished dataset."""
