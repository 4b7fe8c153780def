# These need root or a cluster, and take minutes, so they run only when asked for by their marker.
ON_REQUEST = {
    "image": "builds and runs the container image (make test-image)",
    "cluster": "runs pods on the cluster that KUBECONFIG names (make test-cluster)",
}


def pytest_configure(config):
    for marker, about in ON_REQUEST.items():
        config.addinivalue_line("markers", f"{marker}: {about}")


def pytest_collection_modifyitems(config, items):
    for marker in ON_REQUEST:
        if marker not in config.option.markexpr:
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]
