"""A sandbox for each conversation, made with bubblewrap."""
