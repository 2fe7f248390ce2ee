"""A server and its sites as the separate commands that users run, all on 127.0.0.1."""

import io
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from datetime import datetime
from ipaddress import ip_address
from pathlib import Path

import httpx
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from malcom.support.errors import MalcomError, MalcomWarning
from malcom.video import deployment, flower_app
from malcom.video.footage import load_footage
from malcom.video.model import load_site
from malcom.video.node import is_own_app
from malcom.video.settings import Reading, Training
from malcom.video.training import train
from malcom.video.weights import flatten

pytestmark = pytest.mark.filterwarnings("ignore:Each row of an .npy")
on_posix = pytest.mark.skipif(os.name != "posix", reason="ends process groups")
PATIENCE = 400  # seconds; a busy machine
START_RUN = "/v1/control/start-run"


class Command:
    def __init__(self, log, words):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "malcom", "video", *map(str, words)],
                cwd=Path(__file__).parents[2],
                env=os.environ | {"TMPDIR": str(log.parent), "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.3"},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def wait_for(self, text):
        deadline = time.monotonic() + PATIENCE
        while text not in self.log.read_text():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.02)

    def output(self):
        assert self.process.wait(PATIENCE) == 0, self.log.read_text()
        return self.log.read_text()

    def signal(self, number):
        """To the command and to all that it has started."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


@pytest.fixture
def federation(feature_sites, tmp_path):
    """Starts a server with these options, and the sites a and b."""
    commands = {}
    folder, out = feature_sites(), tmp_path / "out"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def join(site, *options, name=None):
        words = ["site", folder, site, "--server", f"127.0.0.1:{port}", "--out", out, "--clip-frames", 30]
        commands[name or site] = Command(tmp_path / f"{name or site}.log", [*words, *options])
        return commands[name or site]

    def start(*options, sites="ab"):
        commands["server"] = Command(
            tmp_path / "server.log", ["server", "--sites", 2, "--port", port, *options]
        )
        commands["server"].wait_for("Listening on 127.0.0.1")
        for site in sites:
            join(site)
        return commands, load_footage(folder, Reading(clip_frames=30)), out

    start.join, start.port = join, port
    yield start
    for command in commands.values():
        command.signal(signal.SIGKILL)
        command.process.wait()


@on_posix
@pytest.mark.slow
def test_sites_with_known_keys_get_the_in_process_result_and_no_one_else_gets_in(
    federation, site_key, tmp_path
):
    from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES

    keys = {name: site_key(name) for name in ("a", "b", "unknown")}
    certificate, key = self_signed(tmp_path, "server")
    commands, footage, out = federation(
        *("--rounds", 2, "--steps", 3, "--seed", 7, "--strategy", "fedyogi"),
        *("--ca", certificate, "--certificate", certificate, "--key", key),
        *("--admit", keys["a"].with_suffix(".pub"), keys["b"].with_suffix(".pub")),
        sites="",
    )
    federation.join("a", "--ca", certificate, "--key", keys["a"])
    unknown = federation.join("b", "--ca", certificate, "--key", keys["unknown"], name="unknown")
    assert unknown.process.wait(PATIENCE) == 2
    assert "does not know this site's key" in unknown.log.read_text()
    url, trust = f"https://127.0.0.1:{federation.port}", ssl.create_default_context(cafile=certificate)
    assert ("POST", START_RUN) in PROTOBUF_REQUEST_TYPES
    assert httpx.post(url + START_RUN, verify=trust, trust_env=False).status_code == 403

    federation.join("b", "--ca", certificate, "--key", keys["b"])
    expected = train(footage, Training(rounds=2, steps=3, seed=7, strategy="fedyogi"))
    output = commands["server"].output()
    assert f"Round 2 of 2, loss: a {expected.losses['a'][1]:.3f}, b {expected.losses['b'][1]:.3f}" in output
    assert "saved at the sites: a, b" in output
    for site, model in expected.models.items():
        assert f"{site}.safetensors" in commands[site].output()
        saved = load_site(out, site).model
        np.testing.assert_allclose(flatten(saved.weights), flatten(model.weights), atol=1e-6)
        assert saved.thresholds == pytest.approx(model.thresholds)
    assert not list(tmp_path.glob("malcom-flower-*/*.safetensors"))


@on_posix
@pytest.mark.slow
def test_training_ends_well_when_a_site_is_killed_in_mid_round(federation):
    commands, footage, out = federation("--rounds", 1, "--steps", 60, "--patience", 0.5)
    commands["b"].wait_for("Training round 1")
    commands["b"].signal(signal.SIGKILL)

    output = commands["server"].output()
    assert "Round 1 went on without the site b" in output
    assert "Round 1 of 1, loss: a " in output
    assert "saved at the sites: a\n" in output
    del footage.sites["b"]
    alone = train(footage, Training(rounds=1, steps=60)).models["a"]
    np.testing.assert_allclose(flatten(load_site(out, "a").model.weights), flatten(alone.weights), atol=1e-6)
    assert not (out / "b.safetensors").exists()


@on_posix
@pytest.mark.slow
def test_a_site_hears_why_the_server_stops(federation):
    commands, _, _ = federation("--similarity", "ssim", "--sites", 1, sites="a")
    for name in ("a", "server"):
        assert commands[name].process.wait(PATIENCE) == 2
        assert "--share-scene" in commands[name].log.read_text()


OTHER_APP = """
from pathlib import Path

from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

site_app = ClientApp()
server_app = ServerApp()


@site_app.query()
def greet(message, context):
    Path({ran!r}).touch()
    return Message(RecordDict(), reply_to=message)


@server_app.main()
def lead(grid, context):
    import time

    while not (nodes := list(grid.get_node_ids())):
        time.sleep(0.1)
    (reply,) = grid.send_and_receive([Message(RecordDict(), nodes[0], "query")])
    Path({heard!r}).write_text(reply.error.reason if reply.has_error() else "It ran.")
"""


@on_posix
@pytest.mark.slow
def test_a_site_refuses_an_app_that_is_not_its_own(federation, tmp_path):
    """A plain Flower server sends an app under our app's name. If it ran, it would leave an empty file."""
    ran, heard, port = tmp_path / "ran", tmp_path / "heard", federation.port
    with deployment._flower() as flower:
        (app := flower.home / "app").mkdir()
        (app / flower_app.APP_FILE).write_text(OTHER_APP.format(ran=str(ran), heard=str(heard)))
        (app / "pyproject.toml").write_text(flower_app.APP_CONFIG)
        address = f'[superlink.own]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
        (flower.home / "config.toml").write_text(address)
        link = flower.start("flower-superlink", "--host", "127.0.0.1", "--port", str(port), "--insecure")
        flower.follow([link], until=lambda: deployment._is_listening(port))
        flower.start("flwr", "run", str(app), "own")
        site = federation.join("a")
        assert site.process.wait(PATIENCE) == 2
        assert "sent an app that is not this site's own" in site.log.read_text()
        deadline = time.monotonic() + PATIENCE
        flower.follow([link], until=lambda: heard.exists() or time.monotonic() > deadline)
    assert heard.read_text() == "This site runs only its own app."
    assert not ran.exists() and not list((tmp_path / "out").glob("*"))


def test_only_our_name_with_our_code_is_our_app():
    def bundle(**more):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as files:
            for name, code in ({"malcom_video": flower_app.APP_CODE} | more).items():
                files.writestr(f"{name}.py", code)
        return content.getvalue()

    assert is_own_app(flower_app.APP_ID, bundle())
    assert not is_own_app("someone/other", bundle())
    for other in (bundle(helper=b""), bundle(malcom_video=flower_app.APP_CODE + b"x = 1"), b"no archive"):
        assert not is_own_app(flower_app.APP_ID, other)


def introduction(name, width=12, network="n"):
    return flower_app._content({"name": name, "rows": 3, "width": width, "network": network}, {})


def test_sites_with_other_features_are_left_out_by_name():
    replies = [
        introduction("a", 5),
        introduction("b"),
        introduction("c"),
        introduction("d", network="m"),
        "it died",
    ]
    with pytest.warns(MalcomWarning) as caught:
        nodes, shape, _ = flower_app._admit(dict(enumerate(replies)))
    assert (nodes, shape) == ({"b": 1, "c": 2}, (3, 12))
    assert [str(one.message).split(" is left out")[0] for one in caught] == [
        "Flower's node 4",
        "The site a",
        "The site d",
    ]
    with pytest.raises(MalcomError, match="Two sites are called b"):
        flower_app._admit({1: introduction("b"), 2: introduction("b")})
    assert "cannot be read" in flower_app._upload(introduction("a"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["server", "--sites", 2, "--host", "0.0.0.0"], "Give --ca, --certificate, --key, --admit, or"),
        (["server", "--sites", 2, "--ca", __file__], "TLS needs all three"),
        (["server", "--sites", 2, "--admit", __file__], "keys need TLS"),
        (["server", "--sites", 0], "must be above 0"),
        (
            ["site", "sites", "a", "--out", "out", "--server", "hub.invalid:9092"],
            "Give --ca, --key, or say --insecure",
        ),
        (["site", "sites", "a", "--out", "out", "--server", "127.0.0.1"], "must be HOST:PORT"),
        (["site", "sites", "a", "--out", "out", "--ca", "absent.pem"], "absent.pem does not exist"),
        (
            ["site", "sites", "a", "--out", "out", "--ca", __file__],
            "flower.py cannot be read as a certificate",
        ),
    ],
)
def test_a_bad_connection_is_refused_before_anything_starts(malcom, monkeypatch, words, message):
    monkeypatch.setattr(deployment._Flower, "start", lambda *_: pytest.fail("a process was started"))
    status, _, err = malcom(*words)
    assert status == 2
    assert message in err


def self_signed(folder, name):
    """Writes a certificate for 127.0.0.1 and its key."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key(), 1, datetime(2020, 1, 1), datetime(2099, 1, 1)
    ).add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
    paths = folder / f"{name}.pem", folder / f"{name}.key"
    paths[0].write_bytes(builder.sign(key, SHA256()).public_bytes(Encoding.PEM))
    paths[1].write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return paths


def test_beyond_loopback_tls_alone_is_refused_and_insecure_warns(malcom, monkeypatch, tmp_path):
    def stop(*_):
        raise InterruptedError

    monkeypatch.setattr(deployment._Flower, "start", stop)  # so nothing listens or connects
    certificate, key = self_signed(tmp_path, "server")
    tls = "--ca", certificate, "--certificate", certificate, "--key", key
    status, _, err = malcom("server", "--sites", 2, "--host", "0.0.0.0", *tls)
    assert status == 2 and "Give --admit, or say --insecure" in err
    status, _, err = malcom("site", "sites", "a", "--out", "out", "--server", "hub.invalid:9092", *tls[:2])
    assert status == 2 and "Give --key, or say --insecure" in err
    with (
        pytest.warns(MalcomWarning, match="Anyone who reaches port 9092 can join"),
        pytest.raises(InterruptedError),
    ):
        deployment.run_server(Training(), 2, "0.0.0.0", 9092, 1, deployment.Security(insecure=True))
    with pytest.warns(MalcomWarning, match="This site has no --key"):
        deployment.check_site("hub.invalid:9092", deployment.Security(certificate, insecure=True))


def test_a_key_must_be_its_certificates(tmp_path):
    for name in "ab":
        self_signed(tmp_path, name)
    certificate = tmp_path / "a.pem"
    deployment.Security(certificate, certificate, tmp_path / "a.key").check("127.0.0.1", {})
    with pytest.raises(MalcomError, match=r"b\.key is not the key of .*a\.pem"):
        deployment.Security(certificate, certificate, tmp_path / "b.key").check("127.0.0.1", {})
