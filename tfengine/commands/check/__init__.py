"""Find all that is wrong with a config, and describe its network, without running it."""
