"""Model providers: whether they answer, and which models they have."""
