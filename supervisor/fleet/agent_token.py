"""An agent's token under the present SUPERVISOR_TOKEN, and whether its Machine has that token."""

from supervisor.fleet import credentials
from supervisor.fleet.errors import PassedOver
from supervisor.fleet.identity import Agent
from supervisor.fleet.machine_config import TOKEN_CHECK, token_check
from supervisor.fleet.shapes import Machine


def token_of(agent: Agent) -> str:
    return agent.token(credentials.owners_token())


def has_our_token(agent: Agent, machine: Machine) -> bool:
    ours = token_check(token_of(agent))
    return machine.metadata.get(TOKEN_CHECK, ours) == ours


def require_our_token(agent: Agent, machine: Machine) -> None:
    if not has_our_token(agent, machine):
        raise PassedOver(
            "Its token comes from another SUPERVISOR_TOKEN. Set that one again, or change to this "
            f"one: supervisor fleet update --rekey {agent.name}"
        )
