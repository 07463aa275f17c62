import os
from unittest import mock

import numpy as np
import pytest

from pintcomm import Device, InputError, copyto, cpu_device, get_array_module, get_device, to_device
from tests.support.comms import Foreign, assert_equal, gpu, is_stand_in
from tests.support.launch import run_python
from tests.support.ranks import on_ranks


def test_the_cpu():
    device = Device("CPU")
    assert device == Device(-1) == Device(device) == cpu_device == -1
    assert (device.id, int(device), device.xp, repr(device)) == (-1, -1, np, "Device('cpu')")
    assert device != "something else"
    assert len({device, cpu_device}) == 1
    x = np.zeros(3)
    with device:
        copyto(x, [1, 2, 3])
        assert to_device(x) is x
    assert (get_device(x), get_array_module(x), x.tolist()) == (device, np, [1, 2, 3])


@pytest.mark.parametrize("value", [-2, 1.0, True, None, "cuda"])
def test_what_is_not_a_device_is_refused(value):
    with pytest.raises(InputError, match="a device is"):
        Device(value)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise OSError('libcuda is missing')", "fails to import (OSError: libcuda is missing)"),
        ("raise ModuleNotFoundError(name='cupy')", "CuPy is not installed"),
        ("cuda = None", "CUDA finds no GPU"),
    ],
)
def test_a_broken_cupy_leaves_the_cpu_usable(tmp_path, source, cause):
    (tmp_path / "cupy.py").write_text(source)
    script = f"""
import sys, pintcomm
sys.path.insert(0, {str(tmp_path)!r})
try:
    pintcomm.Device("gpu")
except pintcomm.InputError as error:
    print(error)
sys.modules.pop("cupy", None)
with pintcomm.cpu_device as device:
    print(pintcomm.to_device([1.0], device))
"""
    job = run_python("-c", script)
    assert cause in job.stdout, job.stderr
    assert job.stdout.endswith("[1.]\n")


@on_ranks(1, gpu=True)
def test_arrays_move_both_ways(world):
    cp, device = gpu(), Device("gpu")
    values = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    x = to_device(values, device)
    assert device == Device(x.device) == get_device(x) == get_device(Foreign(x))
    assert device.xp is get_array_module(x) is cp
    assert to_device(x, "gpu") is x
    assert_equal(to_device(x), values)
    copyto(x[:, 1], np.array([7, 8]))
    copyto(x[:, 2], 9)
    copyto(values[::-1], x)
    assert_equal(values, [[3, 8, 9], [0, 7, 9]])
    with pytest.raises(InputError, match="there is no GPU 99"):
        Device(99)


@on_ranks(1, gpu=True)
def test_an_exception_in_nested_blocks_restores_the_earlier_device(world):
    cp = gpu()
    with mock.patch.dict(os.environ, {"STANDIN_GPUS": "2"} if is_stand_in() else {}):
        first, last = Device(0), Device(cp.cuda.runtime.getDeviceCount() - 1)
        with last:
            with pytest.raises(KeyError), first, cpu_device, last, first:
                raise KeyError
            assert Device("gpu") == last
        assert Device("gpu") == first
        moved = to_device(cp.arange(2), last)
        assert get_device(moved) == last
        assert_equal(to_device(moved), [0, 1])
