"""What the supervisor tells about itself: its models, its providers and its card."""
