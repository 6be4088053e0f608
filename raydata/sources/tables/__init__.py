"""This package reads tables of any format, and decides what their columns mean."""
