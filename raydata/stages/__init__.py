"""What runs in the actors: fetch an input, decode it into rows, write its shard."""
