"""What all compiled code is built from, on either device."""
