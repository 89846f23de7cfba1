"""The training of boosted models: the boosters, the loop that drives them, and the searches for settings."""
