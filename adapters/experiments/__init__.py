"""Forks, what-if replay, import and export."""
