"""Mail in and out: reading, authenticating, composing, checking and sending."""
