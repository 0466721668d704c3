"""The workspace's routes and tools. What is turned off has none."""

from supervisor.agent.services.store import Owner
from supervisor.api.audit import AuditTrail
from supervisor.api.files import file_routes
from supervisor.api.mcp.tools import Tool
from supervisor.api.receipts import Receipts
from supervisor.api.routes import Route
from supervisor.api.services import service_tools
from supervisor.api.workspace import file_tools, snapshot_tools
from supervisor.settings.model import Settings
from supervisor.startup.workspace import Workspace


class WorkspaceSurfaces:
    def __init__(self, settings: Settings, workspace: Workspace, receipts: Receipts | None) -> None:
        self.routes: list[Route] = []
        self.operator_tools: list[Tool] = []
        self.agent_tools: list[Tool] = []
        audit = AuditTrail(workspace.events)
        if settings.workspace:
            self.routes += file_routes(workspace.files, settings.limits.client_timeout)
            self.operator_tools += file_tools(workspace.files, workspace.commands, audit)
            self.operator_tools += snapshot_tools(
                workspace.snapshots or workspace.why_no_snapshots, receipts, audit
            )
        if workspace.services:
            self.operator_tools += service_tools(workspace.services, Owner.OPERATOR, audit)
            if settings.agent.services:
                self.agent_tools += service_tools(workspace.services, Owner.AGENT, audit)
