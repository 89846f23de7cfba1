"""Choosing the rounds and other "auto" parameters on held-out rows."""
