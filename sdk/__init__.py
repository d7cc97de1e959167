"""Wakelog: an event-sourced kernel for agents that are always on."""
