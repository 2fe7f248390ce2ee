"""Starts the processes of a training: Flower's SuperLink for the server, and node.py for a site."""

import ipaddress
import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.paths import bundle_root
from malcom.support.storage import save_arrays
from malcom.support.terminal import print_note, print_result, progress_bars
from malcom.video import gate
from malcom.video.flower_app import APP_CODE, APP_CONFIG, APP_FILE
from malcom.video.footage import Footage
from malcom.video.settings import Training

LOOPBACK = "127.0.0.1"
POLL_SECONDS = 0.1
LAST_REPLY_SECONDS = 5
COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class Security:
    """The files for TLS and the keys, or `insecure` to do without beyond this machine. `key` is one's own."""

    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    insecure: bool = False
    admitted: Sequence[Path] = ()
    """The public keys of the sites that may join. With none, any may."""

    def check(self, host: str, needed: Mapping[str, object]) -> None:
        """Refuse unusable files, and a remote `host` without all that is `needed`, unless `insecure`.

        `needed` has the value of each option that TLS and the keys take on this side.
        """
        for file in filter(None, (self.ca, self.certificate, self.key)):
            if not file.is_file():
                raise MalcomError(f"{file} does not exist.")
        missing = ", ".join(option for option, value in needed.items() if not value)
        if (self.admitted or self.key) and not self.ca:
            raise MalcomError(f"Sites' keys need TLS, or a listener could replay them. Give {missing}.")
        if missing and not (self.insecure or _is_loopback(host)):
            raise MalcomError(
                f"{host} reaches beyond this machine, so it needs TLS and a key for each site. "
                f"Give {missing}, or say --insecure to let anyone who reaches the server join."
            )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        for file in filter(None, (self.ca, self.certificate)):
            try:
                context.load_verify_locations(file)
            except OSError as error:
                raise MalcomError(f"{file} cannot be read as a certificate in PEM format.") from error
        if self.certificate:
            try:
                context.load_cert_chain(self.certificate, self.key, password="")
            except OSError as error:
                raise MalcomError(
                    f"{self.key} is not the key of {self.certificate}, in PEM format and without a password."
                ) from error


def run_server(
    training: Training, sites: int, host: str, port: int, patience: float, security: Security
) -> None:
    """Wait for the sites to connect, and run their training to its end.

    Args:
        training: the settings, which are sent to every site.
        sites: how many sites to wait for.
        host: the address to listen on.
        port: the port to listen on.
        patience: the seconds that the other sites have to answer once one has.
        security: the files for TLS.
    """
    if sites < 1 or not patience > 0 or not 0 < port < 1 << 16:
        raise MalcomError("--sites and --patience must be above 0, and --port between 1 and 65535.")
    files = security.ca, security.certificate, security.key
    if any(files) and not all(files):
        raise MalcomError("TLS needs all three of --ca, --certificate and --key.")
    options = "--ca", "--certificate", "--key", "--admit"
    security.check(host, dict(zip(options, (*files, security.admitted), strict=True)))
    keys = {gate.ssh_line(key): key for file in security.admitted for key in gate.read_public_keys(file)}
    if 0 < len(keys) < sites:
        raise MalcomError(f"The server would wait for {sites} sites, and --admit has keys for {len(keys)}.")
    if not (keys or _is_loopback(host)):
        warn(f"Anyone who reaches port {port} can join, get the weights and spoil them. See --admit.")
    own_port = _free_port()
    address = f"{LOOPBACK}:{own_port}"

    with _flower() as flower:
        job = {
            "training": asdict(training),
            "sites": sites,
            "patience": patience,
            "reports": str(flower.reports),
        }
        app = flower.home / "app"
        app.mkdir()
        (app / APP_FILE).write_bytes(APP_CODE)
        (app / "pyproject.toml").write_text(f"{APP_CONFIG}config = {{ job = {_toml(json.dumps(job))} }}\n")
        (flower.home / "config.toml").write_text(
            f"[superlink.own]\naddress = {_toml(address)}\ninsecure = true\n", "utf-8"
        )

        no_installs = "--disable-runtime-dependency-installation"
        link = flower.start(
            "flower-superlink", "--host", LOOPBACK, "--port", str(own_port), no_installs, "--insecure"
        )
        flower.follow([link], until=lambda: _is_listening(own_port))
        for line in keys:
            (file := flower.home / "site.pub").write_bytes(line)
            if (registering := flower.start("flwr", "supernode", "register", str(file), "own")).wait():
                flower.follow([registering])
        with gate.serving(host, port, address, keys.values(), security.certificate, security.key):
            tls = "with" if security.ca else "without"
            print_note(f"Listening on {host}, port {port}, {tls} TLS")
            run = flower.start("flwr", "run", str(app), "own", "--stream")
            print_result(flower.follow([link, run]))


def check_site(server: str, security: Security) -> None:
    """Refuse to connect a site to `server` (HOST:PORT) if `security` does not suffice."""
    host, _, port = server.rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise MalcomError(f"The server's address must be HOST:PORT, not {server!r}.")
    security.check(host.strip("[]"), {"--ca": security.ca, "--key": security.key})
    if security.key:
        gate.public_half(security.key)
    elif not _is_loopback(host.strip("[]")):
        warn(f"This site has no --key. If {host} admits it, then it admits anyone who reaches it.")


def run_site(
    footage: Footage, site: str, out: Path, server: str, security: Security, share_scene: bool
) -> str:
    """Take part in one federated training, and return the path of the saved model.

    Args:
        footage: the site's videos.
        site: its name.
        out: the folder in which to save the model.
        server: its HOST:PORT, which `check_site` has passed.
        security: the files for TLS, and the site's key.
        share_scene: whether the server may have the site's median frame.
    """
    arrays = vars(footage.clips(site)) | ({"scene": footage.scene(site)} if share_scene else {})
    with _flower() as flower:
        header = {
            "name": site,
            "reading": asdict(footage.reading),
            "network_key": footage.network_key,
            "out": str(out.resolve()),
            "reports": str(flower.reports),
        }
        save_arrays(prepared := flower.home / "clips.safetensors", arrays, header)
        files = {"ca": security.ca, "key": security.key, "prepared": prepared, "reports": flower.reports}
        job = {"server": server} | {name: file and str(file.resolve()) for name, file in files.items()}
        print_note(f"Joining the server at {server}")
        node = flower.start(sys.executable, "-m", "malcom.video.node", json.dumps(job))
        try:
            training = Training(**json.loads(flower.follow([node])))
        except _Stopped as error:
            key = gate.public_half(security.key) if security.key else None
            raise MalcomError(gate.why_refused(server, security.ca, key) or str(error)) from None
        with suppress(subprocess.TimeoutExpired):
            node.wait(LAST_REPLY_SECONDS)

    from malcom.video.model import load_site  # only now, since they bring torch
    from malcom.video.training import complete

    saved = load_site(out, site)
    with progress_bars() as progress:
        return str(replace(saved, model=complete(saved.model, footage, training, progress)).save(out))


class _Stopped(MalcomError):
    """One of Flower's programs has ended by itself."""


class _Flower:
    """Flower's programs, with a home folder of their own, one log, and a file of the app's reports."""

    def __init__(self, home: Path, cleanup: ExitStack) -> None:
        self.home, self._cleanup = home, cleanup
        self.log, self.reports = home / "flower.log", home / "reports.jsonl"
        self.reports.touch()
        self._reports_shown = 0

    def start(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        scripts = sysconfig.get_path("scripts")
        # Flower's programs start one another by name, and must find this copy of malcom.
        additions = {"PATH": (os.pathsep, scripts), "no_proxy": (",", f"{LOOPBACK},localhost")}
        if (bundle_root() / "malcom").is_dir():
            additions["PYTHONPATH"] = (os.pathsep, str(bundle_root()))
        environment = os.environ | {"FLWR_HOME": str(self.home), "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}
        for name, (separator, first) in additions.items():
            old = environment.get(name) or environment.get(name.upper())
            environment[name] = f"{first}{separator}{old}" if old else first
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                [shutil.which(program, path=environment["PATH"]) or program, *arguments],
                env=environment,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._cleanup.callback(_stop, process)
        return process

    def follow(self, processes: list[subprocess.Popen[bytes]], until: Callable[[], bool] = bool) -> str:
        """Show the app's reports until it is done, and return its result."""
        while not until():
            ended = [process for process in processes if process.poll() is not None]
            for line in self.reports.read_text("utf-8").split("\n")[self._reports_shown : -1]:
                self._reports_shown += 1
                kind, text = json.loads(line)
                if kind == "done":
                    return text
                if kind == "error":
                    raise MalcomError(text)
                if kind == "warning":
                    warn(text)
                else:
                    print_note(text)
            if ended:
                log = COLOUR_CODES.sub("", self.log.read_text(errors="replace"))
                tail = "\n".join([line for line in log.splitlines() if "INFO" not in line][-10:])
                raise _Stopped(f"Flower stopped before the training ended. The end of its log:\n{tail}")
            time.sleep(POLL_SECONDS)
        return ""


@contextmanager
def _flower() -> Iterator[_Flower]:
    """Whatever is started inside ends with it, also when this process is told to stop."""
    with ExitStack() as cleanup:
        with suppress(ValueError):  # only the main thread may
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            cleanup.callback(signal.signal, signal.SIGTERM, previous)
        home = tempfile.TemporaryDirectory(prefix="malcom-flower-", ignore_cleanup_errors=True)
        yield _Flower(Path(cleanup.enter_context(home)), cleanup)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _toml(text: object) -> str:
    return json.dumps(str(text), ensure_ascii=False)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _free_port() -> int:
    """A port for Flower's local connections. Several sites may share a machine."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]
