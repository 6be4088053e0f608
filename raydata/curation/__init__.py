"""These commands work on a finished dataset: they add columns, mark duplicates and export."""
