"""The server and the sites as Flower apps. deployment.py starts the processes that run them.

A site's clips wait in a file, and its memory in Flower's context, which stays on its machine.
"""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from malcom.federated.rules import Upload, Weights
from malcom.support.errors import MalcomError
from malcom.support.notes import collecting, warn
from malcom.support.storage import load_arrays
from malcom.video.clips import Clips
from malcom.video.server import Server
from malcom.video.settings import Reading, Training
from malcom.video.snippets import SCENE_SIDE
from malcom.video.weights import initial_weights

if TYPE_CHECKING:
    from malcom.video.site import Site

POLL_SECONDS = 0.25
GREETING_SECONDS = 120  # a site that misses the greeting misses every round
FAREWELL_SECONDS = 30
MAX_WIDTH = 1 << 16
LAST_MESSAGES = ("train.finish", "query.dismiss")

# The app that the server gives to Flower, which looks for assignments when it checks one.
APP_ID = "malcom/malcom-video"
APP_FILE = "malcom_video.py"
APP_CODE = b"""
from malcom.video import flower_app

server_app = flower_app.server_app
site_app = flower_app.site_app
"""
APP_CONFIG = """
[project]
name = "malcom-video"
version = "1.0.0"
dependencies = []

[tool.flwr.app]
publisher = "malcom"
components = { serverapp = "malcom_video:server_app", clientapp = "malcom_video:site_app" }
"""

Report = Callable[[str, str], None]
"""Passes a kind ("note", "warning", "done" or "error") and a text to the command that started the app."""

site_app = ClientApp()
server_app = ServerApp()


@site_app.query()
def introduce(message: Message, context: Context) -> Message:
    """Answer the server's greeting with the site's name, its features' shape and its network's key.

    The scene goes with them only if the server asks for it and the site allows it.
    """
    arrays, header = _prepared(context)
    rows, width = arrays["rows"].shape[1:]
    facts = {"name": header["name"], "rows": rows, "width": width, "network": header["network_key"]}
    picture = {"scene": arrays["scene"]} if "scene" in arrays and _facts(message.content)["scenes"] else {}
    return Message(_content(facts, picture), reply_to=message)


@site_app.query("dismiss")
def leave(message: Message, context: Context) -> Message:
    """Report the reason in `message` for which the server has dismissed this site, and acknowledge it."""
    reporter(_prepared(context)[1]["reports"])("error", f"The server says: {_facts(message.content)['why']}")
    return Message(_content({}, {}), reply_to=message)


@site_app.train()
def train(message: Message, context: Context) -> Message:
    """Train one round from the global weights in `message`, and reply with the site's new weights."""
    with _resumed(message, context) as (site, _, report):
        number = _facts(message.content)["round"]
        report("note", f"Training round {number} of {site.training.rounds}")
        upload = site.train(number, _arrays(message.content))
        context.state.clear()
        context.state.update({name: _record(weights) for name, weights in site.memory.items()})
        facts = {"clips": upload.examples, "loss": upload.loss}
        return Message(_content(facts, upload.weights), reply_to=message)


@site_app.train("finish")
def finish(message: Message, context: Context) -> Message:
    """Blend in the last global weights from `message`, set the thresholds, and save the site's model."""
    from malcom.video.model import SavedSite

    with _resumed(message, context) as (site, header, report):
        model = site.finish(_arrays(message.content))
        SavedSite(model, Reading(**header["reading"]), header["network_key"]).save(Path(header["out"]))
        report("done", json.dumps(asdict(site.training)))
        return Message(_content({}, {}), reply_to=message)


@server_app.main()
def lead(grid: Grid, context: Context) -> None:
    """Run the training that the job in `context` describes. If it fails, tell the sites on `grid` why."""
    job = json.loads(str(context.run_config["job"]))
    report = reporter(job["reports"])
    with collecting(lambda text: report("warning", text)):
        try:
            lead_training(grid, Training(**job["training"]), job["sites"], job["patience"], report)
        except MalcomError as error:
            _dismiss(grid, grid.get_node_ids(), str(error))
            report("error", str(error))


def lead_training(grid: Grid, training: Training, count: int, patience: float, report: Report) -> None:
    """Admit the sites, run the rounds, and have each site save its model.

    Args:
        grid: Flower's connection to the sites.
        training: the settings.
        count: how many sites to wait for.
        patience: the seconds that the other sites have to answer once one has.
        report: takes notes and the result.
    """
    report("note", f"Waiting for {count} site{'s' * (count != 1)}")
    while len(connected := list(grid.get_node_ids())) < count:
        time.sleep(POLL_SECONDS)
    greeting = {"scenes": training.similarity is not None}
    greetings = {node: _content(greeting, {}) for node in connected}
    nodes, shape, scenes = _admit(_ask(grid, "query", greetings, max(patience, GREETING_SECONDS)))
    refused = set(connected) - set(nodes.values())
    _dismiss(grid, refused, "This site is left out; the server's output says why.")
    server = Server(training, initial_weights(*shape, training.seed), scenes)

    def ask_sites(kind: str, number: int) -> dict[str, RecordDict | str]:
        facts = {"round": number, "training": asdict(training)}
        contents = {node: _content(facts, server.shared[site]) for site, node in nodes.items()}
        answers = _ask(grid, kind, contents, patience)
        return {site: answers[node] for site, node in sorted(nodes.items())}

    for number in range(1, training.rounds + 1):
        uploads = server.merge({site: _upload(answer) for site, answer in ask_sites("train", number).items()})
        losses = ", ".join(f"{site} {upload.loss:.3f}" for site, upload in uploads.items())
        report("note", f"Round {number} of {training.rounds}, loss: {losses}")
    saved = []
    for site, answer in ask_sites("train.finish", training.rounds + 1).items():
        if isinstance(answer, str):
            warn(f"The site {site} did not confirm that it saved its model: {answer}.")
        else:
            saved.append(site)
    if not saved:
        raise MalcomError("The rounds ended, but no site saved its model.")
    report("done", f"Trained, and saved at the sites: {', '.join(saved)}")


def _dismiss(grid: Grid, nodes: Iterable[int], why: str) -> None:
    """Tell `nodes` why they are left out, so that they stop waiting. A site may end before it answers."""
    if contents := {node: _content({"why": why}, {}) for node in nodes}:
        _ask(grid, "query.dismiss", contents, FAREWELL_SECONDS, time.monotonic() + FAREWELL_SECONDS)


def _ask(
    grid: Grid, kind: str, contents: Mapping[int, RecordDict], patience: float, deadline: float = float("inf")
) -> dict[int, RecordDict | str]:
    """Each node's reply, or why there is none. Once one has answered, the others have `patience` seconds."""
    messages = [Message(content, node, kind) for node, content in contents.items()]
    sent = zip(grid.push_messages(messages), contents, strict=False)
    waiting = {message_id: node for message_id, node in sent if message_id}
    answers: dict[int, RecordDict | str] = dict.fromkeys(contents, "it did not answer")
    while waiting and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        for reply in grid.pull_messages(list(waiting)):
            node = waiting.pop(reply.metadata.reply_to_message_id)
            if reply.has_error():
                answers[node] = " ".join(str(reply.error.reason).split())[:300].rstrip(".")
            else:
                answers[node] = reply.content
                deadline = min(deadline, time.monotonic() + patience)
    return answers


def _admit(
    replies: Mapping[int, RecordDict | str],
) -> tuple[dict[str, int], tuple[int, int], dict[str, np.ndarray | None]]:
    """The sites that have the kind of features that most have: their nodes, that shape, and their scenes."""
    nodes, kinds, scenes = {}, {}, {}
    for node, reply in replies.items():
        try:
            if isinstance(reply, str):
                raise ValueError(reply)
            facts, scene = _facts(reply), _arrays(reply).get("scene")
            name, kind = str(facts["name"]), (int(facts["rows"]), int(facts["width"]), str(facts["network"]))
            odd_scene = scene is not None and (
                scene.shape != (SCENE_SIDE, SCENE_SIDE) or scene.dtype != np.uint8
            )
            if odd_scene or not name.isprintable() or kind[0] not in (1, 3) or not 0 < kind[1] <= MAX_WIDTH:
                raise ValueError("its introduction makes no sense")
        except (LookupError, TypeError, ValueError) as error:
            warn(f"Flower's node {node} is left out: {error}.")
            continue
        if name in nodes:
            raise MalcomError(f"Two sites are called {name}. Give each its own folder name.")
        nodes[name], kinds[name], scenes[name] = node, kind, scene
    if not nodes:
        raise MalcomError("No site introduced itself.")
    ((usual, _),) = Counter(kinds[name] for name in sorted(kinds)).most_common(1)
    for name in [name for name, kind in kinds.items() if kind != usual]:
        warn(f"The site {name} is left out: its features come from another network or view than the rest.")
        del nodes[name], scenes[name]
    return nodes, usual[:2], scenes


def _upload(answer: RecordDict | str) -> Upload | str:
    if isinstance(answer, str):
        return answer
    try:
        facts = _facts(answer)
        return Upload(_arrays(answer), int(facts["clips"]), float(facts["loss"]))
    except (LookupError, TypeError, ValueError, OverflowError, EOFError) as error:
        return f"its upload cannot be read ({error})"


@contextmanager
def _resumed(message: Message, context: Context) -> Iterator[tuple["Site", dict[str, Any], Report]]:
    import torch

    from malcom.video.site import Site

    torch.set_num_threads(1)  # as in one process, so that the sums come out the same
    arrays, header = _prepared(context)
    report = reporter(header["reports"])
    try:
        clips = Clips(arrays["rows"], arrays["bounds"], arrays["anomalous"])
        site = Site(header["name"], clips, Training(**_facts(message.content)["training"]))
        site.memory = {name: _numpy(record) for name, record in context.state.array_records.items()}
        yield site, header, report
    except MalcomError as error:
        report("error", str(error))
        raise


def _prepared(context: Context) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    return load_arrays(Path(str(context.node_config["prepared"])))


def reporter(path: str) -> Report:
    """Return the `Report` that appends to the file `path`."""

    def report(kind: str, text: str) -> None:
        with Path(path).open("a", encoding="utf-8") as reports:
            reports.write(json.dumps([kind, text]) + "\n")

    return report


def _content(facts: Mapping[str, Any], arrays: Weights) -> RecordDict:
    return RecordDict({"facts": ConfigRecord({"json": json.dumps(facts)}), "arrays": _record(arrays)})


def _facts(content: RecordDict) -> dict[str, Any]:
    return json.loads(str(content.config_records["facts"]["json"]))


def _arrays(content: RecordDict) -> Weights:
    return _numpy(content.array_records["arrays"])


def _record(arrays: Weights) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def _numpy(record: ArrayRecord) -> Weights:
    return {name: array.numpy() for name, array in record.items()}
