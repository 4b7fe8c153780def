"""Reading the settings again, for SIGHUP and `watch_config`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from proxy.config.loading import load_settings
from proxy.config.settings import Settings
from proxy.core.errors import StartupError

_NEED_A_RESTART = (
    *("host", "port", "workers", "demo", "log_level", "log_format"),
    *("store", "store_max_days", "store_max_bytes"),
)


class Source:
    """The flags and the file that the settings came from."""

    def __init__(self, flags: Mapping[str, Any], path: Path | None) -> None:
        self._flags, self._path = flags, path
        self._loaded = self._seen = b""

    def load(self) -> Settings:
        self._loaded = self._seen = self._content()
        return load_settings(self._flags, self._path)

    def reload(self, running: Settings) -> tuple[Settings, list[str]]:
        """The settings to run with now, and the names of changes that must wait for a restart."""
        fresh = self.load()
        if running.has_keys and not fresh.has_keys:
            raise StartupError(
                "it has no keys, and so would open the proxy to anyone; restart if that is meant"
            )
        waiting = [name for name in _NEED_A_RESTART if getattr(fresh, name) != getattr(running, name)]
        kept = [*waiting, "upstream", "upstreams"] if running.demo or fresh.demo else waiting
        return fresh.model_copy(update={name: getattr(running, name) for name in kept}), waiting

    def has_changed(self) -> bool:
        """Call this now and then. A file may be half written, so a change counts once it holds still."""
        before, self._seen = self._seen, self._content()
        return self._seen == before != self._loaded

    def _content(self) -> bytes:
        try:
            return self._path.read_bytes() if self._path else b""
        except OSError:
            return b""  # loading says what is wrong
