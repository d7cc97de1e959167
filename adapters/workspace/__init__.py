"""The workspace and its file tools."""
