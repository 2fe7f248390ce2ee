"""`malcom score` on long runs: streaming, resuming after a kill, and a cluster."""

import io
import ipaddress
import multiprocessing
import os
import random
import shutil
import socket
import sys
import tarfile
import time
from contextlib import ExitStack, closing, nullcontext, redirect_stdout
from http.client import HTTPConnection

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from PIL import Image

from malcom.cli import main, results_file
from malcom.features import cluster

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")


def run(*words):
    return main([*map(str, words), *["--allow-code"] * (words[0] == "score")])


@pytest.fixture
def saved(pair_file, tmp_path):
    assert run("fit", pair_file, "--out", tmp_path / "toy.safetensors") == 0
    return tmp_path / "toy.safetensors"


@pytest.fixture
def many(tmp_path):
    np.save(tmp_path / "many.npy", np.random.default_rng(0).integers(0, 256, (6000, 12, 12, 3), np.uint8))
    return tmp_path / "many.npy"


def assert_same_rows(path, other):
    ours, wanted = pd.read_csv(path), pd.read_csv(other)
    assert ours["path"].tolist() == wanted["path"].tolist()
    errors = np.abs(ours["score"] / wanted["score"] - 1)
    assert np.mean(errors < 1e-3) >= 0.98 and errors.max() < 0.05


def test_rows_appear_before_the_run_ends(saved, many, capsys):
    class Pieces(io.StringIO):
        def flush(self):
            counts.append(self.getvalue().count("\n"))

    counts = []
    with redirect_stdout(Pieces()):
        assert run("score", saved, many, "--csv") == 0
    assert 1 < next(filter(None, counts)) < 3000 and counts[-1] == 6001
    assert "where chance alone would flag" in capsys.readouterr().err.splitlines()[-1]


def test_a_file_cut_at_any_byte_is_finished_with_the_same_rows(saved, pair_file, tmp_path, capsys):
    folder, whole, cut = pair_file.parent / "noise", tmp_path / "whole.csv", tmp_path / "cut.csv"
    for number, name in enumerate(['10 "a",\nb.png', "=20.png", "30 é.png"]):
        shutil.copy(folder / f"{number:02}.png", folder / name)
    (folder / "05 broken.png").write_bytes((folder / "05.png").read_bytes()[:80])
    capsys.readouterr()
    assert run("score", saved, folder, "--out", whole) == 1
    summary, content = capsys.readouterr().out, whole.read_bytes()
    shutil.copy(f"{whole}.resume.json", f"{cut}.resume.json")
    inside_name = content.index(b",\nb.png") + 2
    for end in [0, 7, inside_name, len(content), *random.Random(0).sample(range(len(content)), 3)]:
        cut.write_bytes(content[:end])
        assert run("score", saved, folder, "--out", cut, "--resume") == 1
        assert_same_rows(cut, whole)
        assert capsys.readouterr().out == summary


def test_the_last_column_is_the_softmax_of_the_prediction(saved, pair_file, tmp_path, model):
    folder, out = pair_file.parent / "noise", tmp_path / "out.csv"
    assert run("score", saved, folder, "--out", out) == 0
    rows = pd.read_csv(out)
    images = torch.tensor(np.array([Image.open(path) for path in rows["path"]]) / 255, dtype=torch.float32)
    expected = model(images.permute(0, 3, 1, 2)).softmax(1).amax(1).detach()
    assert rows.columns[-1] == "confidence"
    np.testing.assert_allclose(rows["confidence"], expected, rtol=1e-4)


def test_a_file_from_before_the_confidence_keeps_its_rows(saved, pair_file, tmp_path, capsys):
    folder, out = pair_file.parent / "noise", tmp_path / "out.csv"
    assert run("score", saved, folder, "--out", out) == 0
    whole = out.read_bytes().splitlines()
    earlier = [line.rpartition(b",")[0] for line in whole[:22]]
    out.write_bytes(b"\n".join(earlier)[:-3])  # the header, 20 rows and a cut one
    for _ in range(2):
        assert run("score", saved, folder, "--out", out, "--resume") == 0
        assert out.read_bytes().splitlines()[:21] == [whole[0], *(line + b"," for line in earlier[1:21])]
        assert pd.read_csv(out)["confidence"].notna().tolist() == [False] * 20 + [True] * 30
    assert capsys.readouterr().err.count("are kept, with an empty confidence") == 1
    out.write_bytes(b"\n".join(earlier) + b"\n")
    assert run("score", saved, folder, "--out", out) == 0
    assert out.read_bytes().splitlines() == whole


def score_slowly(*words):
    """Dawdles between pieces, so that a kill comes before the end."""
    add = results_file.ResultsFile.add
    results_file.ResultsFile.add = lambda *given: (add(*given), time.sleep(0.3))
    sys.exit(run(*words))


@pytest.mark.slow
def test_kills_at_random_moments_lose_and_double_no_row(saved, many, tmp_path, capsys):
    whole, out, moments = tmp_path / "whole.csv", tmp_path / "out.csv", random.Random(0)
    assert run("score", saved, many, "--out", whole) == 0
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["malcom.cli.score", "sklearn.base", "scipy.stats"])
    out.touch()
    for _ in range(2):
        size = out.stat().st_size
        process = processes.Process(
            target=score_slowly, args=("score", saved, many, "--out", out, "--resume")
        )
        process.start()
        while out.stat().st_size <= size:
            assert process.is_alive()
            time.sleep(0.002)
        time.sleep(moments.uniform(0, 0.4))
        process.kill()
        process.join()
    assert run("score", saved, many, "--out", out) == 2
    assert "is unfinished. To finish it, add --resume." in capsys.readouterr().err
    assert run("score", saved, many, "--out", out, "--resume") == 0
    assert_same_rows(out, whole)


def test_resume_refuses_another_runs_file_and_leaves_it_alone(saved, pair_file, tmp_path, capsys):
    folder, out, other = pair_file.parent / "noise", tmp_path / "out.csv", tmp_path / "other.safetensors"
    assert run("fit", pair_file, "--out", other, "--detector", "knn") == 0
    assert run("score", saved, folder, "--out", out) == 0
    content = out.read_bytes()

    def refusal(detector, images):
        before = out.read_bytes()
        assert run("score", detector, images, "--out", out, "--resume") == 2
        assert out.read_bytes() == before
        return capsys.readouterr().err

    assert "begun by another detector" in refusal(other, folder)
    assert "begun on other images" in refusal(saved, folder / "00.png")
    header, *rows = content.splitlines(keepends=True)
    out.write_bytes(b"".join([header, *reversed(rows)]))
    assert "was changed after malcom wrote it" in refusal(saved, folder)
    (tmp_path / "out.csv.resume.json").unlink()
    assert "out.csv.resume.json is missing" in refusal(saved, folder)


def test_a_scheduler_that_does_not_answer_gets_a_sentence(saved, many, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"tcp://127.0.0.1:{mute.getsockname()[1]}"
        assert run("score", saved, many, "--cluster", address) == 2
    assert f"error: No Dask scheduler answers at {address}." in capsys.readouterr().err


def test_a_remote_scheduler_needs_tls_or_insecure(saved, pair_file, monkeypatch, capsys):
    asked, addresses = [], ["tcp://192.0.2.1:8786", "scheduler.invalid:8786", "ws://[2001:db8::1]:1"]
    monkeypatch.setattr(cluster, "_Cluster", lambda address, *_: asked.append(address))  # connects nowhere
    for words in ["fit", pair_file, "--out", saved], ["score", saved, pair_file.parent / "noise"]:
        asked.clear()
        for address in addresses:
            assert (run(*words, "--cluster", address), asked) == (2, [])
            assert "tls://" in (message := capsys.readouterr().err) and "--insecure" in message
        assert (run(*words, "--cluster", addresses[0], "--insecure"), asked) == (0, addresses[:1])


def test_tls_and_loopback_need_no_flag(saved, many, capsys):
    for address in ("tls://scheduler.invalid:8786", "tcp://127.0.0.1:1", "localhost:1", "tcp://[::1]:1"):
        cluster.check_address(address, insecure=False)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert run("score", saved, many, "--cluster", f"tls://127.0.0.1:{mute.getsockname()[1]}") == 2
    assert "distributed.comm.tls.ca-file" in capsys.readouterr().err


def throwaway_keys(security):
    """Dask's configuration for a client with the keys of `security`."""
    import dask

    keys = {
        "ca-file": security.tls_ca_file,
        "client.cert": security.tls_client_cert,
        "client.key": security.tls_client_key,
    }
    return dask.config.set({f"distributed.comm.tls.{name}": key for name, key in keys.items()})


@pytest.mark.slow
def test_a_cluster_gives_the_same_detector_and_rows_though_a_worker_dies(
    saved, pair_file, many, tmp_path, monkeypatch
):
    from distributed import Client, Security

    folder = pair_file.parent / "noise"
    packed = [shutil.make_archive(tmp_path / "noise", "zip", folder), tmp_path / "noise.tar"]
    with tarfile.open(packed[1], "w") as archive:
        archive.add(folder, "noise")
    pictures = [{"bytes": file.read_bytes(), "path": file.name} for file in sorted(folder.iterdir())]
    pd.DataFrame({"image": pictures}).to_parquet(tmp_path / "noise.parquet")
    inputs = [many, folder, *packed, tmp_path / "noise.parquet"]
    assert run("score", saved, *inputs, "--out", tmp_path / "here.csv") == 0

    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 3)
    with (
        cluster._local_cluster("cpu") as local,
        Client(local, set_as_default=False) as client,
        ExitStack() as stack,
    ):
        workers = list(client.run(os.getpid).values())
        listening = [
            connection.laddr.ip
            for pid in [os.getpid(), *workers]
            for connection in psutil.Process(pid).net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        assert len(listening) > 2 and all(ipaddress.ip_address(ip).is_loopback for ip in listening)

        monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "empty cache"))
        assert local.scheduler_address.startswith("tls://127.0.0.1:")
        with throwaway_keys(Security.temporary()):
            assert run("score", saved, many, "--cluster", local.scheduler_address) == 2
        without_tls = local.scheduler_address.replace("tls://", "tcp://")
        assert run("score", saved, many, "--cluster", without_tls) == 2
        with closing(HTTPConnection("127.0.0.1", local.scheduler.http_server.port)) as status_pages:
            status_pages.request("GET", "/info/main/workers.html")
            assert status_pages.getresponse().status == 404
        assert local.scheduler.n_tasks == 0

        monkeypatch.setattr(cluster, "_local_cluster", lambda _: nullcontext(local))  # a second is slow
        spread, on_cluster = tmp_path / "spread.safetensors", ("--cluster", local.scheduler_address)
        assert run("fit", pair_file, "--out", spread, "--cluster", "local") == 0
        assert local.scheduler.n_tasks > 0
        stack.enter_context(throwaway_keys(local.security))

        def add_and_kill(*given):
            if len(workers) == 2:
                psutil.Process(workers.pop()).kill()
            add(*given)

        add = results_file.ResultsFile.add
        monkeypatch.setattr(results_file.ResultsFile, "add", add_and_kill)
        assert run("score", spread, *inputs, "--out", tmp_path / "there.csv", *on_cluster) == 0
    assert len(workers) == 1
    assert_same_rows(tmp_path / "there.csv", tmp_path / "here.csv")
