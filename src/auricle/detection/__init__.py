"""Sound event detection: windowing, scoring and decoding."""
