"""What a command takes for an interaction's id."""

from supervisor.cli.output import FAILED, Failure
from supervisor.client import Client
from supervisor.runtime.types import Json


def interaction_named(client: Client, ident: str) -> Json:
    """The arguments that name an interaction, where `last` is the newest."""
    if ident == "last":
        if not (newest := client.call("interaction_list", {"limit": 1})["interactions"]):
            raise Failure(FAILED, "There has been no interaction yet.")
        ident = newest[0]["interactionId"]
    return {"interactionId": ident}
