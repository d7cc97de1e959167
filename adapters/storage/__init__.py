"""Where the log, the checkpoints and the projections are kept."""
