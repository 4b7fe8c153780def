def pytest_configure(config):
    config.addinivalue_line("markers", "image: builds and runs the container image (make test-image)")


def pytest_collection_modifyitems(config, items):
    """The image's tests need root and take minutes, so they run only when asked for by their marker."""
    if "image" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("image")])
        items[:] = [item for item in items if not item.get_closest_marker("image")]
