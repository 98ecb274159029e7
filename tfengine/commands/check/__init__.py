"""`tfengine check`: find all errors in a config and describe its network, without training it."""
