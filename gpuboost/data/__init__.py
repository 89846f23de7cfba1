"""Reading a user's table and labels, and turning the table into bins."""
