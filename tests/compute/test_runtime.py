"""What a runtime makes of its device and its processes."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from czsl.compute import devices, processes, runtime
from czsl.config.params import Compute

GPU = torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("capability", "auto", "trained_in_float16", "trained_in_bfloat16"),
    [
        ((6, 1), "float32", "float32", "float32"),
        ((7, 0), "float16", "float16", "float32"),  # a V100
        ((7, 5), "float16", "float16", "float32"),  # a T4
        ((9, 0), "bfloat16", "float16", "bfloat16"),
    ],
)
def test_a_gpus_precision(capability, auto, trained_in_float16, trained_in_bfloat16, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    run = runtime.Runtime(Compute(), GPU)
    assert run.precision == auto
    assert run.as_trained("float16").precision == trained_in_float16
    assert run.as_trained("bfloat16").precision == trained_in_bfloat16


@pytest.mark.parametrize(
    ("threads", "world", "expected"), [(2, 1, 16), (12, 1, 24), (64, 1, 64), (12, 2, 16)]
)
def test_every_core_gets_equally_many_images(threads, world, expected, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert runtime.Runtime(Compute(), torch.device("cpu"), 0, world).batch_size == expected


def test_a_gpu_needs_no_compiler_for_a_batched_product(monkeypatch):
    native = pytest.importorskip("torch.backends.python_native")
    from torch._native import registry

    monkeypatch.setattr(devices, "choose", lambda *_: GPU)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    native.enable_operations("bmm")
    runtime.local(Compute())
    assert "bmm" in registry._filter_state._op_symbols


def test_processes_wait_for_the_first_as_long_as_it_takes(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    timeouts = []
    monkeypatch.setattr(processes, "rendezvous_url", lambda: url)
    monkeypatch.setattr(runtime, "local", lambda r: runtime.Runtime(Compute(), GPU, r, 2))
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: None)
    stores = []
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda *a: stores.append(a[-1]))

    def join(rank):
        with runtime.process_group(rank):
            timeouts.append(stores[-1].timeout)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(join, range(2)))
    assert timeouts == [runtime.COLLECTIVE_TIMEOUT] * 2
