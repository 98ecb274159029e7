"""The `tfengine` command."""
