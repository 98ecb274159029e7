"""The config keys: their types, defaults and parsing."""
