"""`max_memory`: where it comes from, and the limits that follow from it."""

import pytest

from proxy.config import cgroup
from proxy.config.loading import load_settings
from proxy.config.memory import MIB
from proxy.config.reloading import Source
from proxy.core.errors import StartupError

RELEASED = (64 * MIB, 512 * MIB, 4096)


def settings_of(**given):
    return load_settings({"demo": True, **given})


def limits_of(settings):
    return settings.max_body_bytes, settings.max_held_bytes, settings.max_requests


@pytest.fixture
def container(monkeypatch):
    return lambda limit: monkeypatch.setattr(cgroup, "memory_limit", lambda: limit)


@pytest.mark.parametrize("size", ["256MiB", "256Mi", "256 mib", 256 * MIB])
def test_the_limits_follow_from_max_memory(size):
    assert limits_of(settings_of(max_memory=size)) == (16 * MIB, 144 * MIB, 1228)


def test_workers_share_it_with_their_supervisor():
    assert limits_of(settings_of(max_memory="576MiB", workers=2)) == (16 * MIB, 144 * MIB, 1228)


@pytest.mark.parametrize("limit", [None, 1024 * MIB, 64 * 1024 * MIB])
def test_with_plenty_of_memory_the_limits_are_the_released_ones(container, limit):
    container(limit)
    assert limits_of(settings_of()) == RELEASED


def test_the_default_is_the_containers_limit(container):
    container(256 * MIB)
    assert settings_of().max_body_bytes == 16 * MIB
    assert limits_of(settings_of(max_memory="1GiB")) == RELEASED


def test_a_limit_set_by_hand_wins_and_gives_up_the_bound_only_if_it_cannot_fit():
    fits, misfit = (settings_of(max_memory="256MiB", max_held_bytes=size * MIB) for size in (100, 1000))
    assert (fits.max_held_bytes, misfit.max_held_bytes) == (100 * MIB, 1000 * MIB)
    assert (fits.memory_limits().resident_bytes, fits.memory_limits().misfits) == (256 * MIB, [])
    assert (misfit.memory_limits().resident_bytes, misfit.memory_limits().misfits) == (
        None,
        ["max_held_bytes"],
    )


def test_too_little_stops_start_up_only_if_it_was_set(container):
    with pytest.raises(StartupError, match="max_memory should be at least 288MiB"):
        settings_of(max_memory="256MiB", workers=2)
    container(16 * MIB)
    limits = settings_of().memory_limits()
    assert limits.is_too_small and limits.resident_bytes is None and min(limits.settings.values()) > 0


def test_a_reload_keeps_the_limits_of_the_running_max_memory(tmp_path):
    file = tmp_path / "t.yaml"
    file.write_text("max_memory: 256MiB")
    source = Source({"demo": True}, file)
    running = source.load()
    file.write_text("{max_memory: 1GiB, max_requests: 7}")
    settings, waiting = source.reload(running)
    assert (limits_of(settings), waiting) == ((16 * MIB, 144 * MIB, 7), ["max_memory"])


@pytest.mark.parametrize(
    "membership, files, limit",
    [
        ("0::/", {"memory.max": "1000"}, 1000),
        ("0::/", {"memory.max": "max"}, None),
        ("0::/pod/app", {"pod/memory.max": "1000", "pod/app/memory.max": "2000"}, 1000),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "1000"}, 1000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, None),
        (None, {}, None),
    ],
    ids=["v2", "v2 unlimited", "v2 parent", "v1 in Docker", "v1 unlimited", "not Linux"],
)
def test_the_containers_limit_is_read_from_its_cgroup(tmp_path, membership, files, limit):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cgroup.memory_limit(tmp_path) == limit
