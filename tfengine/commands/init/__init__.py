"""`tfengine init`: look at a manifest, and write a config that fits it."""
