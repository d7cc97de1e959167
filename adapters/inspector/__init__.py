"""The inspector: a page that shows the log, built on the HTTP API alone."""
