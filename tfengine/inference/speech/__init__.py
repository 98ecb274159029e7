"""Times and confidences of words, and recordings of any length. All times are in seconds."""
