"""Reading the settings again, for SIGHUP and `watch_config`."""

import contextlib
from collections.abc import Iterable, Mapping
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
    """The flags and the files that the settings came from."""

    def __init__(self, flags: Mapping[str, Any], path: Path | None) -> None:
        self._flags, self._path = flags, path
        # The bytes of the settings file and of each key file, at the last load and at the last look.
        self._loaded: dict[Path, bytes] = {}
        self._seen: dict[Path, bytes] = {}

    def load(self) -> Settings:
        settings = merge_settings(self._flags, self._path, self._parse(()))
        self._loaded = self._seen = _contents(_key_files_of(settings)) | self._loaded
        return settings

    def reload(self, running: Settings) -> tuple[Settings, list[str]]:
        """The settings to run with now, and the names of changes that must wait for a restart."""
        if (in_file := self._parse(_key_files_of(running))) is None:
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
        before, self._seen = self._seen, _contents(self._loaded)
        return self._seen == before != self._loaded

    def _parse(self, key_files: Iterable[Path]) -> dict[str, Any] | None:
        """Each file is noted before it is used, so that a fault is reported once and no change is missed."""
        self._loaded = self._seen = _contents(key_files)
        if self._path is None:
            return {}
        self._loaded[self._path] = b""
        self._loaded[self._path] = content = read_file(self._path)
        in_file = parse_file(self._path, content)
        self._loaded |= _contents(_key_files_named_in(in_file or {}))
        return in_file


def _key_files_of(settings: Settings) -> list[Path]:
    return [entry.key_file for entry in settings.keys.values() if entry.key_file]


def _key_files_named_in(in_file: dict[str, Any]) -> list[Path]:
    """These are watched even if the settings are refused, since a missing one may be why."""
    entries = in_file["keys"].values() if isinstance(in_file.get("keys"), dict) else ()
    names = (entry.get("key_file") for entry in entries if isinstance(entry, dict))
    return [Path(name) for name in names if isinstance(name, str)]


def _contents(paths: Iterable[Path]) -> dict[Path, bytes]:
    contents = dict.fromkeys(paths, b"")
    for path in contents:
        with contextlib.suppress(OSError, ValueError):  # loading says what is wrong
            contents[path] = path.read_bytes()
    return contents
