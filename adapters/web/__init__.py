"""Fetching from the hosts that the owner lists."""
