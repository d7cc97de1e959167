"""Reaching the owner."""
