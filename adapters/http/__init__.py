"""The HTTP API, the server that carries it, and the client that the CLI reaches it with."""
