"""Each thing that a user can do, declared once. The Python API, the CLI and HTTP are made from these."""
