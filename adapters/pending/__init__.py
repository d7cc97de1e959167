"""The registry of pending results, and its patrol."""
