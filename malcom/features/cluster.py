"""Spread the sweeps over image files across a Dask cluster whose workers see the same files.

The model, and then each sweep's job, reach the workers as plugins. The scheduler gives those once to every
worker, also to one that joins later, so a task is only a range of images and any worker can repeat it.
"""

import asyncio
import io
import logging
import pickle
import threading
import uuid
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import torch
from cachetools import LRUCache

from malcom.features import sweep as local
from malcom.features.inputs import SetSource, Source
from malcom.features.sweep import Measure, Outputs, Result
from malcom.networks.capture import Network
from malcom.networks.copies import unwrap
from malcom.networks.placement import resolve_device
from malcom.support import user_code
from malcom.support.errors import MalcomError
from malcom.support.memo import Memo
from malcom.support.notes import warn
from malcom.support.version import __version__

CONNECT_SECONDS = 5
TASK_BATCHES = 8
TASKS_A_THREAD = 4
LOOPBACK = "127.0.0.1"

_active: ContextVar["_Cluster | None"] = ContextVar("cluster", default=None)


@contextmanager
def connected(address: str | None, device: str = "auto", insecure: bool = False) -> Iterator[None]:
    """Within the block, send this thread's sweeps over image files to a cluster.

    Args:
        address: a Dask scheduler's; "local" starts one on this machine, and None uses none.
        device: where each worker runs the network.
        insecure: allow a scheduler beyond this machine without TLS.
    """
    check_address(address, insecure)
    with ExitStack() as stack:
        if address is not None:
            stack.callback(_active.reset, _active.set(_Cluster(address, device, stack)))
        yield


def check_address(address: str | None, insecure: bool) -> None:
    """Refuse a scheduler beyond this machine without TLS: whoever reaches it can run code on its clients."""
    if address is None or address == "local" or insecure:
        return
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        is_safe = (
            parts.scheme in ("tls", "wss")
            or parts.hostname == "localhost"
            or ip_address(parts.hostname or "").is_loopback
        )
    except ValueError:  # a host's name
        is_safe = False
    if not is_safe:
        raise MalcomError(
            f"{address} is beyond this machine and has no TLS, so whoever reaches it could run code as you. "
            "Give a tls:// address, with the keys in Dask's configuration, or add --insecure."
        )


def sweep(
    network: Network,
    source: Source,
    reduce: Callable[[Outputs], Result],
    size: int | None = None,
    measure: Measure | None = None,
) -> Iterator[tuple[Result | None, tuple[str, ...]]]:
    """Run `sweep.sweep(network, source, reduce, size, measure)`, on the cluster if one is `connected`."""
    if (cluster := _active.get()) and isinstance(source, SetSource):
        return cluster.sweep(network, source, reduce, size, measure)
    return local.sweep(network, source, reduce, size, measure)


class _Cluster:
    def __init__(self, address: str, device: str, stack: ExitStack) -> None:
        try:
            import cryptography  # noqa: F401
            import distributed
        except ImportError:
            raise MalcomError(
                "A cluster needs Dask. Install it with: pip install 'malcom[cluster]'"
            ) from None
        self._address, self._device, self._stack = address, device, stack
        self._models: dict[Network, str] = {}
        target = stack.enter_context(_local_cluster(device)) if address == "local" else address
        try:
            if address != "local":
                with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has a running loop
                    thread.submit(asyncio.run, _greet(address)).result()
            self._client = distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False)
        except MalcomError:
            raise
        except (OSError, ValueError) as error:
            raise MalcomError(
                f"No Dask scheduler answers at {address}. Give its address, as in tls://HOST:8786, or local."
            ) from error
        stack.callback(self._client.close)

    def sweep(
        self, network: Network, source: SetSource, reduce: Callable, size: int | None, measure: Measure | None
    ) -> Iterator[tuple[Any, tuple[str, ...]]]:
        step = TASK_BATCHES * (size or local.batch_size(network))
        with self._naming_failures(), ExitStack() as stack:
            if network not in self._models:
                self._models[network] = self._send(_maker(network, self._device), self._stack)
            job = self._send(partial(tuple, (source, reduce, size, measure)), stack)
            task = partial(self._client.submit, _run_task, self._models[network], job, pure=False)
            waiting: deque[tuple[slice, Any]] = deque()
            for start in range(0, source.count, step):
                part = slice(start, start + step)
                waiting.append((part, task(part, priority=-start)))
                if len(waiting) > TASKS_A_THREAD * max(1, self._threads()):
                    yield from self._results(source, *waiting.popleft())
            while waiting:
                yield from self._results(source, *waiting.popleft())

    def _threads(self) -> int:
        return sum(self._client.nthreads().values())

    def _send(self, make: Callable[[], Any], stack: ExitStack) -> str:
        """Give every worker the means to `make` something, until `stack` closes. Returns its name."""
        from distributed import WorkerPlugin

        class Parcel(WorkerPlugin):
            def __init__(self, content: bytes) -> None:
                self.content, self.version = content, __version__

        def withdraw() -> None:
            if self._client.status == "running":
                with suppress(Exception):  # a worker may be dying
                    self._client.unregister_worker_plugin(name)

        name, parcel = f"malcom-{uuid.uuid4().hex}", Parcel(_pickled(make))
        stack.callback(withdraw)
        with suppress(OSError):  # a worker died meanwhile; the scheduler has it for the others
            self._client.register_plugin(parcel, name)
        return name

    def _results(self, source: SetSource, part: slice, future: Any) -> Iterator[tuple[Any, tuple[str, ...]]]:
        while True:
            try:
                batches, unread = future.result(timeout=CONNECT_SECONDS)
                break
            except TimeoutError:
                if not self._threads():
                    warn(f"The cluster at {self._address} has no workers. Waiting for one.")
        # A worker that lacks a mount would otherwise lose its share of the images with a mere warning.
        for load in source.at(unread).batches(1):
            if readable := load().indices.tolist():
                raise MalcomError(
                    f"A worker cannot read {source.name(readable[0])}, which this machine can. All workers "
                    "must see the same files at the same paths."
                )
        yield from batches

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except MalcomError:
            raise
        except KilledWorker as error:
            raise MalcomError("Several workers died on the same images. Do they lack memory?") from error
        except (Exception, CancelledError) as error:
            cause = f"{type(error).__name__}: {error}"
            if self._client.status != "running":
                cause = "the scheduler no longer answers"
            raise MalcomError(f"The cluster at {self._address} failed: {cause}.") from error


async def _greet(address: str) -> None:
    """A client's own timeout leaves out the handshake, so it would wait for ever on a silent port."""
    from distributed.comm import connect
    from distributed.security import Security

    arguments = Security().get_connection_args("client")
    if address.startswith(("tls://", "wss://")) and not arguments["ssl_context"]:
        raise MalcomError(
            f"{address} needs keys. Set distributed.comm.tls.ca-file, .client.cert and .client.key in Dask's "
            "configuration."
        )
    connecting = connect(address, CONNECT_SECONDS, **arguments)
    await (await asyncio.wait_for(connecting, CONNECT_SECONDS)).close()


def _local_cluster(device: str) -> Any:
    """One worker for each core, or one for the GPU. Dask's own defaults would listen on every interface.

    Other users of this machine reach loopback too, so it takes TLS, with keys that only this run has.
    """
    import dask
    from distributed import LocalCluster

    # Dask's status pages and its proxy would answer without those keys.
    with dask.config.set({f"distributed.{node}.http.routes": [] for node in ("scheduler", "worker")}):
        return LocalCluster(
            n_workers=torch.get_num_threads() if resolve_device(device).type == "cpu" else 1,
            threads_per_worker=1,
            memory_limit=0,
            host=LOOPBACK,
            security=True,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )


def _maker(network: Network, device: str) -> Callable[[], Network]:
    taps, example = [layer.name for layer in network.layers], torch.zeros(1, *network.image_shape)
    settings: dict[str, Any] = {"head": not network.headless, "batch_size": network.batch_size}
    return partial(Network, unwrap(network.model), taps, example, device, **settings)


def _pickled(value: Any) -> bytes:
    """With the user's own modules by value, since no worker can import them."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            # What image sets hold that is of use in one process only.
            if isinstance(part, type(threading.Lock())):
                return _new_lock, ()
            if isinstance(part, zipfile.ZipFile):
                return zipfile.ZipFile, (Path(str(part.filename)).absolute(),)
            if isinstance(part, LRUCache):
                return LRUCache, (part.maxsize, part.getsizeof)
            return super().reducer_override(part)

    buffer = io.BytesIO()
    with ExitStack() as stack:
        for module in user_code.modules():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            Pickler(buffer).dump(value)
        except Exception as error:  # a user's model may hold anything
            raise MalcomError(f"The model cannot be sent to the workers: {error}.") from error
    return buffer.getvalue()


def _new_lock() -> Any:
    return threading.Lock()


def _opened(name: str) -> Any:
    """On a worker: what the client sent as `name`. It goes when the client withdraws the parcel."""
    from distributed import get_worker

    parcel: Any = get_worker().plugins[name]
    if parcel.version != __version__:
        raise MalcomError(f"A worker has malcom {__version__}, and this machine {parcel.version}.")
    return vars(parcel).setdefault("memo", Memo()).get(name, lambda: pickle.loads(parcel.content)())


def _run_task(model: str, job: str, part: slice) -> tuple[list[tuple[Any, tuple[str, ...]]], np.ndarray]:
    """On a worker: the batches' results for a `part` of the source, and the indices it could not read."""
    network, (source, reduce, size, measure) = _opened(model), _opened(job)
    wanted, read = source.indices[part], [np.zeros(0, np.int64)]

    def noting(outputs: Outputs) -> Any:
        read.append(outputs.inputs.indices)
        return reduce(outputs)

    batches = list(
        local.sweep(network, source.at(wanted), noting, size, measure, run=network.lasting_runner, cores=1)
    )
    return batches, np.setdiff1d(wanted, np.concatenate(read))
