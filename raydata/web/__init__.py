"""This package downloads URLs, with a guard on addresses and a limit for each host."""
