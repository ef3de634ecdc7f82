import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent


def installed(folder, *requirements):
    """The bin folder of a new environment that has these, at the pinned versions."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    install = [folder / "bin/pip", "install", "--quiet", "-c", ROOT / "constraints.txt", *requirements]
    subprocess.run(install, check=True, cwd=folder)
    return folder / "bin"


@pytest.fixture(scope="session")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT], check=True, cwd=folder)
    return installed(folder / "venv", *folder.glob("*.whl"))


@pytest.fixture(scope="session")
def from_git(tmp_path_factory):
    return installed(tmp_path_factory.mktemp("git") / "venv", f"git+{ROOT.as_uri()}")
