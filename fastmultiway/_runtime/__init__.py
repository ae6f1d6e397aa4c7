"""Where work runs: threads, executors and progress."""
