"""The decorators, pointers and basic operations that compiled code uses on both devices."""
