"""Compaction and skills."""
