"""The records and tables that Python and compiled code both read."""
