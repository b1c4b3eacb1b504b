"""Debian's Python for ARM, with the locked ARM wheels, unpacked into a folder and run by qemu."""

import subprocess
import sys
from pathlib import Path

NEEDED = "numpy", "llvmlite", "pydantic", "psutil", "platformdirs", "joblib"
LOCK = Path(__file__).parents[2] / "requirements.lock"


def install(root):
    """Return the command that starts it, and the folder of its wheels."""
    for name in ("lists/partial", "archives/partial"):
        (root / name).mkdir(parents=True)
    (root / "status").touch()
    settings = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "Debug::NoLocking": 1}
    settings |= {"Dir::State::Lists": root / "lists", "Dir::State::Status": root / "status"}
    settings |= {"Dir::Cache": root, "Dir::Cache::Archives": root / "archives"}
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    subprocess.run([*apt, "update"], check=True)
    packages = "--download-only", "--no-install-recommends", "python3", "libstdc++6"
    subprocess.run([*apt, "install", *packages], check=True)
    for package in root.glob("archives/*.deb"):
        subprocess.run(["dpkg", "--extract", package, root], check=True)

    python = (root / "usr/bin/python3").resolve()
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:", "--no-compile"]
    pip += [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_28")]
    pip += [f"--python-version={python.name.removeprefix('python')}", f"--constraint={LOCK}"]
    subprocess.run([*pip, f"--target={root / 'wheels'}", *NEEDED], check=True)
    return ["qemu-aarch64", "-L", str(root), str(python), "-S"], root / "wheels"
