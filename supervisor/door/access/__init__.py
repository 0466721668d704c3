"""Who may do what: the rules, the tokens and links that they honour, and the stores of those."""
