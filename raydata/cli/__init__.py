"""The `raydata` command."""
