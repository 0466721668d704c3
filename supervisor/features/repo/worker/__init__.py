"""The program that runs git for us wherever the agent can write: in its sandbox, as its user.

Everything here blocks. What it says of a repository is the agent's word, and is checked outside.
"""
