"""Inputs, servers and clusters that the tests and the benchmarks set up."""
