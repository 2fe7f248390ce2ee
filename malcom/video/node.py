"""A site's connection to its server, in place of Flower's SuperNode. deployment.py starts it as a process.

A SuperNode installs and runs whatever app its server sends. This node has no way to do that: it passes each
message to the installed `site_app`, and reads the server's app only to refuse one that is another.

Like gate.py, it uses Flower's internals.
"""

import io
import json
import sys
import time
import zipfile
from functools import partial
from pathlib import Path

from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import pull_and_inflate_object_from_tree, push_objects
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode.fleet_http_connection import http_request_response

from malcom.video import gate
from malcom.video.flower_app import APP_CODE, APP_FILE, APP_ID, LAST_MESSAGES, reporter, site_app

POLL_SECONDS = 0.5
SERVER_WAIT_SECONDS = 600
LINGER_SECONDS = 30


def is_own_app(app_id: str, bundle: bytes) -> bool:
    """Whether the Flower app `app_id`, with the files in `bundle`, is that of `malcom video server`."""
    try:
        with zipfile.ZipFile(io.BytesIO(bundle)) as files, files.open(APP_FILE) as code:
            modules = [name for name in files.namelist() if name.endswith(".py")]
            return (app_id, modules, code.read(len(APP_CODE) + 1)) == (APP_ID, [APP_FILE], APP_CODE)
    except (zipfile.BadZipFile, KeyError):
        return False


def take_part(server: str, ca: str | None, key: str | None, prepared: str, reports: str) -> None:
    """Answer the messages of `server` (HOST:PORT) until its last.

    Args:
        ca: the certificate that signed the server's, for TLS.
        key: the file of the site's private key.
        prepared: the file of the site's clips.
        reports: the file through which the starting command hears what happens.
    """
    private = gate.read_private_key(Path(key)) if key else None
    keys = (private, private.public_key()) if private else None
    with http_request_response(server, not ca, ca, keys, None, SERVER_WAIT_SECONDS) as connection:
        node, receive, send, get_run, get_fab, pull, push, confirm = connection
        context = Context(0, node, {"prepared": prepared}, RecordDict(), {})
        own_runs: set[int] = set()

        def answer(reply: Message) -> None:
            reply.metadata.__dict__["_message_id"] = reply.object_id
            with no_object_id_recompute():
                wanted, session = send(reply, get_object_tree(reply), 0.0)
                push_one = partial(push, reply.metadata.run_id, session)
                push_objects(get_all_nested_objects(reply), push_one, object_ids_to_push=wanted)

        while True:
            if (received := receive()) is None:
                time.sleep(POLL_SECONDS)
                continue
            envelope, tree = received
            run_id = envelope.metadata.run_id
            TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 0, run_id, node
            if run_id not in own_runs:
                run = get_run(run_id)
                if not is_own_app(run.fab_id, get_fab(run.fab_hash, run_id).content):
                    why = "This site runs only its own app."
                    answer(Message(Error(ErrorCode.INVALID_FAB, why), reply_to=envelope))
                    other = f"{server} sent an app that is not this site's own ({run.fab_id[:80]!r})."
                    reporter(reports)("error", f"{other} None of it was run. Join a `malcom video server`.")
                    break
                own_runs.add(run_id)
            message = pull_and_inflate_object_from_tree(
                tree, partial(pull, run_id), partial(confirm, run_id), return_type=Message
            )
            message.metadata.__dict__["_message_id"] = tree.object_id
            try:
                reply = site_app(message, context)
            except Exception as error:  # the server names it, and the next round may go better
                reply = Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, repr(error)), reply_to=message)
            answer(reply)
            if message.metadata.message_type in LAST_MESSAGES:
                break
        time.sleep(LINGER_SECONDS)  # Flower drops the unread reply of a node that has left


if __name__ == "__main__":
    take_part(**json.loads(sys.argv[1]))
