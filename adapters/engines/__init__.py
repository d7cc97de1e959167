"""Command-line assistants as models."""
