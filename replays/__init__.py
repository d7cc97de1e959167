"""Replay, fork, diff, rollback plans, import and export, on ports passed in."""
