"""A branch and a checkout for each conversation, which is then kept, published or dropped."""
