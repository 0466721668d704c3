"""OAuth logins to tool servers."""
