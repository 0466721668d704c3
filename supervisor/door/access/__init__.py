"""Who may do what: the rules, the links that they honour, and the store of those links."""
