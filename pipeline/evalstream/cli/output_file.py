"""Where a command writes. A file that is there keeps its content until the new one is whole."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import click

from evalstream.errors import ConfigError
from evalstream.formats.files import UNFINISHED, files_in
from evalstream.model.text import one_line

_STDIN, _STDOUT, _STDERR = 0, 1, 2


class OutputFile:
    """Used as it is for a stream, where nothing can be destroyed or taken back."""

    def __init__(self, file: IO[bytes], name: str, *, is_stdout: bool = False) -> None:
        self.name = name
        self.is_stdout = is_stdout
        self.worth_keeping = False
        """Set once it holds something that must outlive a failure."""
        self._file = file

    def write(self, data: bytes) -> None:
        # Flushed each time, so that what was written survives a kill too.
        self._file.write(data)
        self._file.flush()

    def finish(self) -> None:
        """Says that it is whole, even if the command goes on to fail."""

    def abandon(self) -> None:
        """Tidies up after a failure."""


class _NewFile(OutputFile):
    """Written in place, since there was nothing to lose."""

    def finish(self) -> None:
        self.worth_keeping = True

    def abandon(self) -> None:
        if not self.worth_keeping:
            _close_and_remove(self._file, Path(self.name).resolve())


class _Replacement(OutputFile):
    """Written to a draft, which takes the file's place when it is whole."""

    def __init__(self, name: str, stack: ExitStack) -> None:
        # Through any link, so that the link stays one.
        self._target = target = Path(name).resolve()
        folder = target.parent if os.access(target.parent, os.W_OK) else None
        # Cut, since the name may already be as long as the file system allows.
        descriptor, draft = tempfile.mkstemp(UNFINISHED, f"{target.name[:40]}.", folder)
        super().__init__(stack.enter_context(os.fdopen(descriptor, "wb")), name)
        self._draft = Path(draft)

    def finish(self) -> None:
        if self._file.closed:
            return
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        self.worth_keeping = True
        if not self._rename():
            shutil.copyfile(self._draft, self._target)
            self._draft.unlink()

    def _rename(self) -> bool:
        """False where a rename would part the file from its other names, owner or mount."""
        if not self._target.exists():
            self._target.touch()
        old, new = self._target.stat(), self._draft.stat()
        if old.st_nlink > 1 or (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            return False
        try:
            shutil.copymode(self._target, self._draft)
            self._draft.replace(self._target)
        except OSError:
            return False
        return True

    def abandon(self) -> None:
        if not self.worth_keeping:
            _close_and_remove(self._file, self._draft)
            return
        if not self._target.exists():
            with suppress(OSError):
                self.finish()
        if self._draft.exists():
            message = f"{self.name} was not replaced. This run's output is in {self._draft}"
            click.echo(one_line(message, 2000), err=True)


@contextmanager
def output_file(name: str, reads: Sequence[str | Path] = ()) -> Iterator[OutputFile]:
    """Opens `name`, or standard output for `-`. `reads` are the command's files and folders.

    Enter it before any slow or paid work: it raises at once if the place can't be written to.
    """
    with ExitStack() as stack:
        if _is_read(_identity(_STDOUT if name == "-" else name), reads):
            what = "Standard output" if name == "-" else f"--out: {name}"
            raise ConfigError(f"{what} is one of the files to read. Choose another.")
        try:
            opened = _open(name, reads, stack)
        except OSError as error:
            raise ConfigError(f"Can't write to {name}: {error.strerror}.") from None
        try:
            yield opened
            opened.finish()
        except BaseException:
            opened.abandon()
            raise


def _open(name: str, reads: Sequence[str | Path], stack: ExitStack) -> OutputFile:
    path, identity = Path(name), _identity(name)
    if name == "-" or (identity and identity == _identity(_STDOUT)):
        return OutputFile(sys.stdout.buffer, name, is_stdout=True)
    existed = path.exists()
    # Appending empties nothing, and still shows whether the file may be written.
    file = stack.enter_context(open(name, "ab"))  # noqa: SIM115
    status = os.fstat(file.fileno())
    if not stat.S_ISREG(status.st_mode) or _is_descriptor(path):
        return OutputFile(file, name)
    if existed and not status.st_size:
        return OutputFile(file, name)
    if not existed and not _is_read(_identity(name), reads):
        return _NewFile(file, name)
    file.close()
    if not existed:
        # It is in a folder that is about to be read, so it may appear only afterwards.
        path.resolve().unlink()
    return _Replacement(name, stack)


def _is_descriptor(path: Path) -> bool:
    """Whoever opened such a file for this process has already chosen to empty it or not."""
    is_stderr = _identity(path) == _identity(_STDERR)
    return is_stderr or path.parent.resolve() == Path("/dev/fd").resolve()


def _is_read(identity: tuple[int, int] | None, reads: Sequence[str | Path]) -> bool:
    files = (file for path in reads for file in files_in(path))
    return identity is not None and any(
        _identity(_STDIN if str(file) == "-" else file) == identity for file in files
    )


def _identity(file: str | Path | int) -> tuple[int, int] | None:
    """The same under every name. None for a terminal or a socket, which can be read and written."""
    with suppress(OSError):
        status = os.stat(file)
        if stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _close_and_remove(file: IO[bytes], path: Path) -> None:
    # On a full disk, closing fails as the writing did.
    with suppress(OSError):
        file.close()
    path.unlink(missing_ok=True)
