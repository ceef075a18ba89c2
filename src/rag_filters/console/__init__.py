"""The flags and the printing that both command lines share."""
