"""The range and the help text of every parameter, and the table of features that conflict."""
