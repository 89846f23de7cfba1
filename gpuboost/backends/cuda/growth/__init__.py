"""Growing trees on a GPU."""
