"""Every command but `serve`, which starts without loading these."""

from supervisor.cli import (
    console,
    discovery,
    fleet,
    gateway,
    interactions,
    login,
    network,
    receipt,
    setup,
    tokens,
    usage,
    workspace,
)

COMMANDS = (
    *interactions.COMMANDS,
    receipt.receipt,
    *workspace.COMMANDS,
    *discovery.COMMANDS,
    *gateway.COMMANDS,
    *login.COMMANDS,
    *network.COMMANDS,
    *setup.COMMANDS,
    tokens.token,
    console.console,
    usage.usage,
    fleet.fleet,
)
