"""The public names of ports, routes and headers, which the supervisor and its clients agree on."""

VERSION = "0.2.0"
NAME = "fly-supervisor"

SETTINGS_FILE = "supervisor.toml"

DEFAULT_PORT = 8080
DEFAULT_MCP_PORT = 442
FLY_PORTS = range(1024, 65535)  # those that fly.toml carries to views
CONTROL_PREFIX = "/_supervisor"
RELAY_PREFIX = f"{CONTROL_PREFIX}/relay/"
CARD_PATHS = ("/.well-known/mcp-card", "/.well-known/mcp/server-card.json")
CATALOG_PATH = "/.well-known/ai-catalog.json"
SERVER_CARD_PATH = "/mcp/server-card"
CONSOLE_PATH = "/console"
METRICS_PATH = "/metrics"
OPEN_PATHS = frozenset(
    {"/ping", "/healthz", "/readyz", *CARD_PATHS, CATALOG_PATH, SERVER_CARD_PATH}
)
GATEWAY_SERVER = "supervisor"  # The name under which an ACP agent gets its own MCP.
CARD_TYPE = "application/mcp-server-card+json"
CARD_META_KEY = "io.modelcontextprotocol/server-card"

FORWARDED_PORT_HEADER = b"fly-forwarded-port"
AGENT_HEADER = b"dc-agent-mcp"
FLOW_HEADER = b"supervisor-flow"
MACHINE_HEADER = b"supervisor-machine"
TOKEN_HEADER = b"supervisor-token"
LINK_NAME = b"supervisor_link"  # a link's parameter, and how the names of our cookies begin

LAUNCH_MARKER = "SUPERVISOR_LAUNCH"  # Every program that we start has this variable.
INPUT_ARGUMENT = "{input}"  # In a command, this argument stands for an interaction's input.

STAGES = ("discovery", "selection", "validation", "authorization", "invocation")

ROUTE = "supervisor.route"  # the key of the classification on the ASGI scope
GIT_SETTINGS = "GIT_CONFIG_SYSTEM"  # In a sandbox, this names what git has of the user's settings.
