"""The one list of features. Each hook is called in this order."""

FEATURES = (
    "supervisor.features.sandbox.feature:Sandboxing",
    "supervisor.features.repo.feature:Repo",
    "supervisor.features.notifications.feature:Notifications",
    "supervisor.features.tools.feature:ToolGateway",
    "supervisor.features.discovery.feature:Discovery",
    "supervisor.features.workspace.feature:Workspace",
    "supervisor.features.relay.feature:ModelRelay",
    "supervisor.features.network.feature:Network",
    "supervisor.features.oauth.feature:OAuth",
    "supervisor.features.trust.feature:SettingsWatch",
)
