"""`wakelog demo`: a lamp shop's bad morning, played for real and then told from the log."""
