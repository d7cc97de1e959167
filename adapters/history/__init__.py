"""Snapshots, rollback, erasure and backups."""
