"""Python and shell in a sandbox."""
