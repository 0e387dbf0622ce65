"""Model files, their migrations and the bundled weights."""
