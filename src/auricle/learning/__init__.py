"""Few-shot learning: linear heads that add, extend or correct a detector's classes. The network is not changed."""

from auricle.learning.background import add_background_embeddings
from auricle.learning.learner import learn

__all__ = ["add_background_embeddings", "learn"]
