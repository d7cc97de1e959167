"""The text rules that ship with Wakelog, as TOML files."""
