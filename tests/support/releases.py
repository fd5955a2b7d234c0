"""The source of earlier releases, from the git history."""

import io
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMITS = {"0.1": "066302096187479fff87c141b9e8393ab9dcaca5"}


class ReleaseUnavailable(Exception):
    """This copy of the project has no git history that reaches back to the release."""


def source_of(version):
    """A folder to put on PYTHONPATH, so that `python -m evalstream` runs that release."""
    folder = ROOT / ".cache" / "releases" / version
    if not folder.exists():
        try:
            command = ["git", "archive", COMMITS[version], "pipeline"]
            archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            raise ReleaseUnavailable(f"git can't give the source of {version}") from None
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as unpacked:
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extraction_filter = getattr(tarfile, "data_filter", None)
                files.extractall(unpacked)
            with suppress(OSError):  # Another process was first.
                Path(unpacked, "pipeline").rename(folder)
    return folder
