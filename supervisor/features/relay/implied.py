"""Which providers are relayed though the settings do not say so, and where they lead."""

from supervisor.agent.presets import PRESETS
from supervisor.runtime.environment import variable
from supervisor.runtime.errors import SettingsError
from supervisor.settings.model import AgentSettings, Settings
from supervisor.settings.providers import USUAL_VARIABLES, ProviderKind, ProviderSettings


def with_relayed_providers(settings: Settings) -> Settings:
    """The settings with all that is implied about the relay written in. Raises `SettingsError`."""
    providers = list(settings.providers)
    for kind in _kinds_of_presets(settings):
        theirs = [each for each in providers if each.kind == kind]
        if any(each.relay for each in theirs):
            continue
        if usual := next(filter(_has_usual_key, theirs), None):
            if "relay" not in usual.model_fields_set:
                providers[providers.index(usual)] = usual.model_copy(
                    update={"relay": True, "is_implied": True}
                )
        else:
            taken = {each.name for each in providers}
            name = f"{kind}-relay" if kind in taken else kind
            providers.append(ProviderSettings(name=name, kind=kind, relay=True, is_implied=True))
    for each in providers:
        if not each.relay and (each.tokens_per_day or each.relay_tools):
            raise SettingsError(
                f"{settings.file or 'settings'}: providers: {each.name} is not relayed, so its "
                "tokens_per_day or relay_tools would do nothing. Set relay = true."
            )
    completed = (_completed(each, settings.agent) if each.relay else each for each in providers)
    return settings.model_copy(update={"providers": tuple(completed)})


def _kinds_of_presets(settings: Settings) -> list[ProviderKind]:
    """The kinds for which a contained preset would otherwise be handed our key.

    Any conversation may have another preset than that of the settings.
    """
    agent = settings.agent
    if not (settings.is_sandboxed or (agent.preset and agent.user)):
        return []
    # What `[agent] env` sets takes the place of ours, but only under that one name.
    names = {name for preset in PRESETS.values() for name in preset.key_variables}
    if agent.preset is None:
        names &= set(agent.pass_env)
    ours = {name for name in names if variable(name) and name not in agent.env}
    return [kind for kind, usual in USUAL_VARIABLES.items() if ours.intersection(usual.keys)]


def _has_usual_key(provider: ProviderSettings) -> bool:
    # A provider with an address of its own and no `key_env` must not be sent anybody's key.
    named = provider.key_env
    return named in USUAL_VARIABLES[provider.kind].keys if named else not provider.url


def _completed(provider: ProviderSettings, agent: AgentSettings) -> ProviderSettings:
    """The key goes where it would have gone without the relay: to the usual base URL."""
    if provider.url:
        return provider
    usual = USUAL_VARIABLES[provider.kind]
    url = (agent.env.get(usual.base_url) or variable(usual.base_url) or "").rstrip("/")
    if url and "?" not in url:
        url = url.removesuffix(usual.version_added) + usual.version_added
    otherwise = None if provider.kind == "ollama" else usual.keys[0]
    key_env = provider.key_env or next(filter(variable, usual.keys), otherwise)
    return provider.model_copy(update={"url": url, "key_env": key_env})
