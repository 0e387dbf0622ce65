"""Detection and separation of many files."""
