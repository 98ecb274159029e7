"""`tfengine init`: read a manifest, and write a config that fits it."""
