"""The three boosters: trees, DART and the linear one. Each trains one model on one fold."""
