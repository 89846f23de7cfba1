"""Scripts that maintain the repository. Not installed."""
