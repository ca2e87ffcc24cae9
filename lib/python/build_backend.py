"""Builds the wheel, for pip (PEP 517) or as: build_backend.py PARTS_FOLDER WHEEL_FOLDER

make builds the command and the library, and this file packs them with the package. It needs no
setuptools, so it works offline, and alike with and without pip's build isolation.
"""

from __future__ import annotations

import base64
import hashlib
import os
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parent.parent

METADATA = """\
Metadata-Version: 2.1
Name: relaycp
Version: {version}
Summary: Put the same tensors, buffers or files on many hosts in the time of one copy
License: MIT
Requires-Python: >=3.9
Classifier: Operating System :: POSIX :: Linux
Classifier: Typing :: Typed
Description-Content-Type: text/markdown

"""
WHEEL = "Wheel-Version: 1.0\nGenerator: relaycp\nRoot-Is-Purelib: false\nTag: {tag}\n"
ENTRY_POINTS = "[console_scripts]\nrelaycp = relaycp.__main__:main\n"
PROGRAMS = ("relaycp", "librelaycp.so.0")


def list_record(files: dict[str, bytes], own_name: str) -> bytes:
    lines = []
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
        lines.append(f"{name},sha256={digest.decode()},{len(content)}\n")
    return "".join([*lines, f"{own_name},,\n"]).encode()


def pack(parts: Path, wheel_folder: Path) -> str:
    """Writes the wheel, from what `make wheel-parts` has put in `parts`, and returns its name."""
    version, platform = (parts / "version-and-platform").read_text().split()
    tag, info = f"py3-none-{platform}", f"relaycp-{version}.dist-info"
    package = [HERE / "relaycp" / "py.typed", *sorted((HERE / "relaycp").glob("*.py"))]

    files = {f"relaycp/{path.name}": path.read_bytes() for path in package}
    files.update({f"relaycp/{name}": (parts / name).read_bytes() for name in PROGRAMS})
    files[f"{info}/NOTICES"] = (parts / "NOTICES").read_bytes()
    files[f"{info}/METADATA"] = (
        METADATA.format(version=version).encode() + (PROJECT / "docs" / "python.md").read_bytes()
    )
    files[f"{info}/WHEEL"] = WHEEL.format(tag=tag).encode()
    files[f"{info}/entry_points.txt"] = ENTRY_POINTS.encode()
    files[f"{info}/RECORD"] = list_record(files, f"{info}/RECORD")

    wheel_name = f"relaycp-{version}-{tag}.whl"
    with zipfile.ZipFile(wheel_folder / wheel_name, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (
                stat.S_IFREG | (0o755 if Path(name).name in PROGRAMS else 0o644)
            ) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return wheel_name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    make = ["make", "-s", "-C", str(PROJECT), jobs, "BUILD=build", "wheel-parts"]
    if subprocess.run(make, check=False).returncode != 0:
        sys.exit("relaycp: make has failed, and has said why above")
    return pack(PROJECT / "build" / "wheel-parts", Path(wheel_directory))


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    sys.exit("relaycp: the package is built from the whole project, which `make dist` packs")


if __name__ == "__main__":
    print(Path(sys.argv[2], pack(Path(sys.argv[1]), Path(sys.argv[2]))))
