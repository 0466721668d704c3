"""Long-running programs beside the agent, such as dev servers, which outlast a restart."""
