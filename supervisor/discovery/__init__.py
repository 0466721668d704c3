"""Finding out what is on offer: model providers, their models, and server cards."""
