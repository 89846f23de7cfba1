"""How compiled CPU code reaches memory and shares work between threads."""
