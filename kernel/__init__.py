"""Events, the log, folds, the runtime and its ports. Imports no other folder."""
