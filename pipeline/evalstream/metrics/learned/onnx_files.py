"""Finding an ONNX model's files, in a folder or on the Hugging Face hub.

Only the graph, its weights and a few JSON files are fetched or read: never code or a pickle.
"""

import hashlib
import json
import mmap
import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled

from evalstream.errors import ConfigError
from evalstream.model.text import one_line

_HUB_NAME = re.compile(
    r"(?P<repo>\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(?P<revision>[\w./-]+?))?(?:/(?P<file>.+\.onnx))?"
)
_USUAL_GRAPHS = ("model.onnx", "onnx/model.onnx")
_SETTINGS = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
)
# How a graph's protobuf names a file of weights: the key "location", then the name's length.
_EXTERNAL_DATA = re.compile(rb"\n\x08location\x12([\x80-\xff]?)([\x00-\x7f])")
_HUB_TIMEOUT = 10
_EXPORT = "`optimum-cli export onnx --model NAME FOLDER` writes a folder that has all it needs."


@dataclass(frozen=True)
class ModelFiles:
    name: str
    """As the user gave it."""
    folder: Path
    graph: Path

    @property
    def tokenizer(self) -> Path:
        if (path := self._find("tokenizer.json")) is None:
            raise ConfigError(f"The model {self.name} has no tokenizer.json. {_EXPORT}")
        return path

    def settings(self, name: str) -> dict[str, Any]:
        """One of the model's JSON files. Empty if it has no such file."""
        if (path := self._find(name)) is None:
            return {}
        try:
            settings = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise ConfigError(f"{name} of the model {self.name} can't be read: {error}.") from None
        if not isinstance(settings, dict):
            raise ConfigError(f"{name} of the model {self.name} is not a JSON object.")
        return settings

    def fingerprint(self) -> str:
        """A hash of the graph, its weights and the tokenizer, wherever they are kept."""
        beside = [self.graph.parent / name for name in _external_data(self.graph)]
        whole = hashlib.sha256()
        for path in (self.graph, *filter(Path.is_file, beside), self.tokenizer):
            with path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()

    def _find(self, name: str) -> Path | None:
        return next(filter(Path.is_file, (self.graph.parent / name, self.folder / name)), None)


def find(model: str) -> ModelFiles:
    """`model` is a folder, an .onnx file in one, or `owner/name[@revision][/file.onnx]`."""
    path = Path(model).expanduser()
    if model and path.is_dir():
        return _in_folder(model, path, None)
    if path.is_file():
        if path.suffix != ".onnx":
            raise ConfigError(f"The model {model} is neither a folder nor an .onnx file.")
        folder = path.parent.parent if path.parent.name == "onnx" else path.parent
        return ModelFiles(model, folder, path)
    if not (named := _HUB_NAME.fullmatch(model)):
        raise ConfigError(
            f"There is no folder {model!r}, and it is not a hub name such as owner/name."
        )
    repo, revision, file = named.group("repo", "revision", "file")
    # The hub client's own messages are left out, since they may quote a header or a signed URL.
    try:
        return _from_hub(model, repo, revision, file)
    except HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            raise ConfigError(
                f"There is no folder {model!r}, and the hub gives no such model or revision "
                f"(HTTP {status}). If the model is private or gated, set HF_TOKEN."
            ) from None
        problem = f"HTTP {status}"
    except (OfflineModeIsEnabled, LocalEntryNotFoundError, httpx.HTTPError) as error:
        problem = type(error).__name__
    try:
        cached = huggingface_hub.snapshot_download(repo, revision=revision, local_files_only=True)
        return _in_folder(model, Path(cached), file)
    except (LocalEntryNotFoundError, ConfigError):
        raise ConfigError(
            f"The hub can't be reached ({problem}), and the model {model} is not in its cache. "
            "Download it where the hub can be reached, and give its folder."
        ) from None


def _in_folder(model: str, folder: Path, file: str | None) -> ModelFiles:
    graphs = [*folder.glob("*.onnx"), *folder.glob("*/*.onnx")]
    names = [path.relative_to(folder).as_posix() for path in graphs]
    return ModelFiles(model, folder, folder / _choose_graph(model, names, file))


def _from_hub(model: str, repo: str, revision: str | None, file: str | None) -> ModelFiles:
    info = huggingface_hub.model_info(repo, revision=revision, timeout=_HUB_TIMEOUT)
    names = {sibling.rfilename for sibling in info.siblings or ()}
    graph = _choose_graph(model, names, file)
    beside = posixpath.dirname(graph)

    def fetch(wanted: Collection[str]) -> None:
        for name in names.intersection(wanted):
            huggingface_hub.hf_hub_download(repo, name, revision=revision)

    # These come first, so that a cache that has the graph has its settings too.
    fetch([posixpath.join(place, name) for place in ("", beside) for name in _SETTINGS])
    path = Path(huggingface_hub.hf_hub_download(repo, graph, revision=revision))
    fetch([posixpath.join(beside, name) for name in _external_data(path)])
    return ModelFiles(model, path.parents[graph.count("/")], path)


def _choose_graph(model: str, names: Collection[str], file: str | None) -> str:
    graphs = sorted(name for name in names if name.endswith(".onnx"))
    if not graphs:
        raise ConfigError(f"The model {model} has no .onnx file. {_EXPORT}")
    for name in [file] if file else [*_USUAL_GRAPHS, *(graphs if len(graphs) == 1 else ())]:
        if name in graphs:
            return name
    raise ConfigError(
        f"The model {model} has no {file or 'model.onnx'}. End its name with one of: "
        f"{one_line(', '.join(f'/{name}' for name in graphs), 600)}."
    )


def _external_data(graph: Path) -> list[str]:
    """The files that hold the weights that the graph itself doesn't, from the graph's folder."""

    def names(data: mmap.mmap) -> Iterator[str]:
        for found in _EXTERNAL_DATA.finditer(data):
            length = found[1][0] % 128 + 128 * found[2][0] if found[1] else found[2][0]
            name = data[found.end() : found.end() + length]
            yield posixpath.normpath(name.decode(errors="replace"))

    if not graph.stat().st_size:
        return []
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return sorted({name for name in names(data) if not name.startswith(("/", "../"))})
