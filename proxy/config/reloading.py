"""Reading the settings again, for SIGHUP and `watch_config`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from proxy.config.loading import merge_settings, parse_file, read_file
from proxy.config.settings import Settings
from proxy.core.errors import StartupError

_NEED_A_RESTART = (
    *("host", "port", "workers", "max_memory", "demo", "log_level", "log_format"),
    *("store", "store_max_days", "store_max_bytes"),
)


class Source:
    """The flags and the file that the settings came from."""

    def __init__(self, flags: Mapping[str, Any], path: Path | None) -> None:
        self._flags, self._path = flags, path
        self.loaded = self._seen = b""  # the file's bytes at the last load, and at the last look

    def load(self) -> Settings:
        return merge_settings(self._flags, self._path, self._parse(None))

    def reload(self, running: Settings, content: bytes | None = None) -> tuple[Settings, list[str]]:
        """The settings to run with now, and the names of changes that must wait for a restart.

        A worker gives the `content` that its supervisor checked, since the file may have changed again.
        """
        if (in_file := self._parse(content)) is None:
            # An editor or a shell empties a file before it writes it.
            raise StartupError(f"{self._path} is blank; write {{}} in it if no settings are meant")
        fresh = merge_settings(self._flags, self._path, in_file)
        if running.has_keys and not fresh.has_keys:
            raise StartupError(
                "it has no keys, and so would open the proxy to anyone; restart if that is meant"
            )
        waiting = [name for name in _NEED_A_RESTART if getattr(fresh, name) != getattr(running, name)]
        kept = [*waiting, "upstream", "upstreams"] if running.demo or fresh.demo else waiting
        settings = fresh.model_copy(update={name: getattr(running, name) for name in kept})
        return settings.fit_to_memory(), waiting

    def has_changed(self) -> bool:
        """Call this now and then. A file may be half written, so a change counts when two looks agree."""
        before, self._seen = self._seen, self._content()
        return self._seen == before != self.loaded

    def _parse(self, content: bytes | None) -> dict[str, Any] | None:
        if self._path is None:
            return {}
        self.loaded = self._seen = b""  # so that a missing file is reported once
        self.loaded = self._seen = read_file(self._path) if content is None else content
        return parse_file(self._path, self.loaded)

    def _content(self) -> bytes:
        try:
            return self._path.read_bytes() if self._path else b""
        except OSError:
            return b""  # loading says what is wrong
