"""For operators: metrics, traces and logs. They carry facts only, never text."""
