"""Which routes thinkgate would relay to a backend. It cannot hold a budget on those."""

from fnmatch import fnmatchcase

from proxy.config.settings import Settings, UpstreamSettings
from proxy.dialects.dialect import Dialect
from proxy.reasoning.planning.budget import BudgetPolicy

_ALWAYS = "always"


def relayed_routes(settings: Settings, options: UpstreamSettings, dialect: Dialect) -> dict[str, str]:
    """When each is relayed, for a request with no key or alias of its own."""
    policy, routes = BudgetPolicy.of(options), {}
    if policy.strict_budget:
        return {}
    if options.responses == "relay" or (options.responses == "auto" and dialect.relays_responses):
        routes["/v1/responses"] = _ALWAYS
    if _is_listed(settings, "/v1/messages"):
        is_watched = policy.has_rules or policy.sets_budget(has_cap=True)
        if options.messages == "relay":
            routes["/v1/messages"] = _ALWAYS
        elif options.messages == "auto" and not (dialect.is_engine or is_watched):
            routes["/v1/messages"] = "if the backend has it, and no header or suffix gives a budget"
    if _is_listed(settings, "/v1/completions"):
        routes["/v1/completions"] = _ALWAYS
    return routes


def _is_listed(settings: Settings, path: str) -> bool:
    matching = [each for each in settings.relay_routes if fnmatchcase(path, each.lstrip("!").rstrip("/"))]
    return bool(matching) and not any(each.startswith("!") for each in matching)
