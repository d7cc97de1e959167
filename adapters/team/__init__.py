"""Delegation and acceptance checks."""
