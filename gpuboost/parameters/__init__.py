"""The range and the help of every parameter."""
