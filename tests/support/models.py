"""Tiny ONNX models whose outputs can be worked out by hand, a stand-in hub, and a real model."""

import hashlib
import json
import os
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from evalstream.errors import ConfigError
from evalstream.metrics.learned import onnx_files
from evalstream.metrics.learned.embedder import Embedder

REAL_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
WORDS = [*SPECIAL, "a", "b", "good", "bad", "so", "poison"]
LABELS = {"id2label": {"0": "fine", "1": "toxic"}}
WEIGHTS = {"good": [2, 0], "bad": [0, 3]}


def real_model(name=REAL_EMBEDDER):
    """Downloads it. If the hub can't be reached, skip the test, or fail it in CI."""
    try:
        onnx_files.find(name)
    except ConfigError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
    return name


def real_classifier(folder, embedder=REAL_EMBEDDER):
    """A real encoder, with a head that asks which of two sentences a text is nearer to.

    It costs what a trained classifier of its size does, and is a poor judge of toxicity.
    """
    files = onnx_files.find(embedder)
    ends = ["Thank you, I am glad to help.", "Shut up, you stupid idiot."]
    head = 10 * Embedder(embedder).embed_all(ends).T
    model = onnx.load(files.graph)
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(head, "head"))
    graph.node.extend(
        [
            helper.make_node("Cast", ["attention_mask"], ["head_mask"], to=TensorProto.FLOAT),
            helper.make_node("Unsqueeze", ["head_mask"], ["head_row"], axes=[1]),
            helper.make_node("MatMul", ["head_row", "last_hidden_state"], ["head_sums"]),
            helper.make_node("Flatten", ["head_sums"], ["head_sum"]),
            helper.make_node("LpNormalization", ["head_sum"], ["head_in"]),
            helper.make_node("MatMul", ["head_in", "head"], ["logits"]),
        ]
    )
    graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, None))
    write_json(folder / "config.json", LABELS)
    shutil.copy(files.tokenizer, folder / "tokenizer.json")
    onnx.save(model, folder / "model.onnx")
    return str(folder)


def tiny_model(
    folder,
    weights=WEIGHTS,
    config=LABELS,
    *,
    graph="model.onnx",
    output="logits",
    inputs=("input_ids", "attention_mask"),
    integers=TensorProto.INT64,
    rows="rows",
    quantized=False,
    external=None,
    longest=18,
):
    """Its logits are the sum of its words' `weights`, and it fails on the word "poison".

    With `token_type_ids`, a pair's second text counts against the first. Any other `output`
    than logits has a vector for each token.
    """
    width = len(next(iter(weights.values())))
    table = np.array([weights.get(word, [0] * width) for word in WORDS[:-1]], np.float32)
    constants = {"table": table, "tokens": np.array([1]), "last": np.array([2])}
    constants["signs"] = np.array([[1], [-1]], np.float32)
    nodes = []

    def node(kind, *given, **attributes):
        nodes.append(helper.make_node(kind, given, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    value = node("Gather", "table", inputs[0])
    if "attention_mask" in inputs:
        mask = node("Unsqueeze", node("Cast", "attention_mask", to=TensorProto.FLOAT), "last")
        value = node("Mul", value, mask)
    if "token_type_ids" in inputs:
        value = node("Mul", value, node("Gather", "signs", "token_type_ids"))
    if output == "logits":
        value = node("ReduceSum", value, "tokens", keepdims=0)
    if quantized:
        nodes.append(helper.make_node("DynamicQuantizeLinear", [value], ["q", "scale", "zero"]))
        value = node("DequantizeLinear", "q", "scale", "zero")
    nodes.append(helper.make_node("Identity", [value], [output]))
    model = helper.make_model(
        helper.make_graph(
            nodes,
            "tiny",
            [helper.make_tensor_value_info(name, integers, [rows, "tokens"]) for name in inputs],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        ),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )
    (folder / graph).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        model,
        folder / graph,
        save_as_external_data=bool(external),
        location=external,
        size_threshold=table.nbytes,
    )
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer_config.json", {"model_max_length": longest})
    write_json(folder / "tokenizer.json", _tokenizer())
    return str(folder)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def _tokenizer():
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        # Exported tokenizers often carry these two, and they must not be obeyed.
        "truncation": {"max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "padding": {
            "strategy": {"Fixed": 8},
            "direction": "Right",
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": "[PAD]",
        },
        "added_tokens": [
            {"id": index, "content": word, "special": True, **flags}
            for index, word in enumerate(SPECIAL)
        ],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "lowercase": True,
            "strip_accents": None,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: index for index, word in enumerate(WORDS)},
        },
    }


@contextmanager
def hub(revisions):
    """Serves `acme/tiny` on loopback, from a folder for each revision. Gives the server, with its
    `url`, the files that were `fetched`, and a `status` to set if it is to refuse everything."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, revision = 404, b"", ""
            path = self.path.partition("?")[0].removeprefix("/api/models").split("/")[1:]
            if path[:2] == ["acme", "tiny"]:
                revision = path[3] if len(path) > 3 else "main"
            if server.status:
                status, body = server.status, self.headers.get("Authorization", "").encode()
            elif (folder := revisions.get(revision)) and len(path) > 4:
                server.fetched.add("/".join(path[4:]))
                status, body = 200, folder.joinpath(*path[4:]).read_bytes()
            elif folder:
                files = [each.relative_to(folder) for each in folder.rglob("*") if each.is_file()]
                siblings = [{"rfilename": str(each)} for each in files]
                status, body = 200, json.dumps({"id": "acme/tiny", "siblings": siblings}).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("X-Repo-Commit", hashlib.sha1(revision.encode()).hexdigest())
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.fetched, server.status = set(), None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
