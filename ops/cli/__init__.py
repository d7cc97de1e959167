"""The `wakelog` command."""
