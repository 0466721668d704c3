"""What an agent says of itself: its slash commands, and its context, cost and plan limits. Pure."""

from typing import Any

from supervisor.protocol.acp import objects_in
from supervisor.runtime.types import Json, timestamp

_MAX_COMMANDS = 500
_MAX_LIMITS = 10
_YEAR_3000 = 32_503_680_000


def commands_in(update: Json) -> list[Json]:
    def described(command: Json) -> Json:
        hint = command["input"].get("hint") if isinstance(command.get("input"), dict) else None
        return {
            "name": command["name"][:200],
            "description": str(command.get("description") or "")[:300],
            **({"hint": str(hint)[:200]} if hint else {}),
        }

    listed = objects_in(update.get("availableCommands"))[:_MAX_COMMANDS]
    return [described(each) for each in listed if isinstance(each.get("name"), str)]


def with_usage(known: Json, update: Json) -> Json:
    """Add a `usage_update` to the figures so far. All are the session's, and none a task's."""
    report = dict(known)
    if _is_amount(update.get("used")) and _is_amount(update.get("size")) and update["size"]:
        report["context"] = {"used": update["used"], "size": update["size"]}
    match update.get("cost"):
        case {"amount": amount, "currency": str(currency)} if _is_amount(amount):
            report["cost"] = {"amount": amount, "currency": currency[:10]}
    match update.get("_meta"):
        case {"_claude/rateLimit": {"status": str()} as told}:
            limit = _limit(told)
            others = [each for each in report.get("limits", ()) if each["name"] != limit["name"]]
            report["limits"] = [*others, limit][-_MAX_LIMITS:]
    return report


def _limit(told: Json) -> Json:
    limit = {"name": str(told.get("rateLimitType") or "plan")[:50], "status": told["status"][:50]}
    if _is_amount(told.get("utilization")):
        limit["used"] = told["utilization"]
    if _is_amount(told.get("resetsAt")) and told["resetsAt"] < _YEAR_3000:
        limit["resetsAt"] = timestamp(told["resetsAt"])
    return limit


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e15
