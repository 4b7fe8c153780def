"""A real nginx on loopback."""

import contextlib
import tempfile
from pathlib import Path

from tests.support.process import started, wait_for_port

_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def nginx_command(folder, port, backend_ports, directives=""):
    """A one-process nginx that proxies to these ports, with its defaults but for `directives`."""
    servers = "".join(f"server 127.0.0.1:{each} max_fails=0;" for each in backend_ports)
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in _TEMPORARY)
    config = Path(folder, "nginx.conf")
    config.write_text(f"""
        daemon off; master_process off; pid {folder}/pid; worker_rlimit_nofile 20000;
        events {{ worker_connections 16384; }}
        http {{
            access_log off; {paths}
            upstream backends {{ {servers} keepalive 256; }}
            server {{
                listen 127.0.0.1:{port} backlog=4096;
                location / {{ proxy_pass http://backends; {directives} }}
            }}
        }}""")
    return ["nginx", "-e", f"{folder}/error.log", "-c", config]


@contextlib.contextmanager
def nginx(port, backend_ports, directives=""):
    with (
        tempfile.TemporaryDirectory() as folder,
        started(nginx_command(folder, port, backend_ports, directives)),
    ):
        wait_for_port(port)
        yield f"http://127.0.0.1:{port}"
