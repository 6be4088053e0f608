"""`raydata report` writes one self-contained HTML page that shows a dataset."""
