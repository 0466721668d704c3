"""The MCP tools through which an agent takes tasks and shows its views."""

from supervisor.runtime.types import Json

START = "interaction_start"
AWAIT = "interaction_await"
CANCEL = "interaction_cancel"
STATUS = "interaction_status"
VIEWS = "interaction_views"
LIST = "interaction_list"  # An agent need not have this one.
INTERACTION_TOOLS = (START, AWAIT, CANCEL, STATUS, VIEWS)
SELF = "@self"
MAX_ATTACHMENTS = 10
MAX_ATTACHED_BYTES = 24_000_000  # In base64, they still fit the default [limits] mcp_request.


def view_entry(name: str, port: int) -> Json:
    return {"name": name, "port": port, "protocol": "http", "url": f"http://localhost:{port}/"}
