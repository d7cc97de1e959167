"""Full-text and vector search over short records, in a SQLite database that the caller owns."""
