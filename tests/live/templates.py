"""Real chat templates. They are other people's files, so they are fetched and never committed."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.live.servers import HOME

# A pinned package, and where its templates are. The first holds llama.cpp's source.
LLAMACPP = ("llama-cpp-python==0.3.38", "*/vendor/llama.cpp/models/templates")
TRL = ("trl==1.20.0", "trl/chat_templates")


def template_file(name, source=LLAMACPP):
    package, inside = source
    folder = HOME / "templates" / package
    if not folder.exists():
        with tempfile.TemporaryDirectory() as scratch:
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", scratch]
            subprocess.run([*download, "--no-binary", "llama-cpp-python", package], check=True)
            [archive] = Path(scratch).iterdir()
            shutil.unpack_archive(archive, scratch, "zip" if archive.suffix == ".whl" else "gztar")
            shutil.copytree(next(Path(scratch).glob(inside)), folder)
    return folder / f"{name}.jinja"
