"""Memory: notes, the archive of conversations, and how they reach the model."""
