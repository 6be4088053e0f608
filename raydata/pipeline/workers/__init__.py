"""This package builds one shard from its references. It knows nothing of Ray."""
