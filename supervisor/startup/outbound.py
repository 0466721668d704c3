"""The services that call other servers. They need httpx, so they load only when they are wanted."""

from supervisor.discovery.cards.publish import Publisher
from supervisor.discovery.providers.directory import Directory
from supervisor.journal.service import Journal
from supervisor.journal.webhooks import Webhook
from supervisor.runtime.types import Clock
from supervisor.settings.model import Settings


class Outbound:
    """Making this checks the settings of each, and raises `SettingsError`."""

    def __init__(self, settings: Settings, journal: Journal, clock: Clock) -> None:
        self.webhooks = [Webhook(each, journal) for each in settings.webhooks]
        self.directory = Directory(settings, clock)
        self.publisher = Publisher(settings)
