"""The CLI, the demo, benchmarks and deployment files."""
