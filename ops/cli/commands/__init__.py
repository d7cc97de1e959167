"""Commands and displays that are more than their operation. Every module here is loaded."""
