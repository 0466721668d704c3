"""The program that touches the workspace for the supervisor, as the agent's user.

Everything here blocks. It imports little but the standard library, so that it starts fast.
"""
