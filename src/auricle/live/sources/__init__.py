"""Audio sources: microphones, network streams, pipes and files."""
