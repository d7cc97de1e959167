"""Timers and patrols."""
