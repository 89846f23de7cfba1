"""The ways in which the CPU adds fitted trees to the scores of a raw table."""
