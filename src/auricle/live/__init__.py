"""Detection on live audio: sources, the listener and its outputs."""
