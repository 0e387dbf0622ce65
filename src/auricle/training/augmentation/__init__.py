"""Data augmentation that runs on the training device."""
