"""Benchmarks. Each module has `measure(folder, scale)`, which gives named figures."""
