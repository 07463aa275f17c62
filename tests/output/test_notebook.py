"""Progress and pictures in a real Jupyter kernel."""

import base64
import sys

import pytest

from tests.support.launch import ROOT

SET_UP = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
import pintcomm
case = pintcomm.Case(
    equations={{"u": "-u"}},
    initial={{"u": "sin(x)"}},
    domain={{"shape": [8], "bounds": (0, "2*pi")}},
    time={{"end": 1, "dt": 0.1}},
    method={{"integrator": "rk222"}},
)
"""


@pytest.fixture
def cell(tmp_path, monkeypatch):
    """Runs code, and gives the outputs that a notebook would show once it has ended."""
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import KernelManager

    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    manager = KernelManager(transport="ipc", ip="kernel")
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel()
    client = manager.client()

    def run(code):
        shown = {}

        def note(message):
            content = message["content"]
            if "data" in content or message["msg_type"] == "stream":
                place = content.get("transient", {}).get("display_id", len(shown))
                shown[place] = content.get("data", content)

        reply = client.execute_interactive(code, timeout=90, output_hook=note)["content"]
        assert reply["status"] == "ok", "\n".join(reply.get("traceback", ()))
        return list(shown.values())

    try:
        client.start_channels()
        client.wait_for_ready(timeout=90)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.long
def test_a_cell_shows_one_bar_and_each_picture_once(cell):
    assert cell(SET_UP) == []
    [bar] = cell("for _ in range(2): result = pintcomm.run(case, 'cpu')")
    assert bar["text/plain"] == "100%, t = 1, step 10"
    assert bar["text/html"].startswith('<progress value="1.0000"')
    [bar] = cell("with pintcomm.Simulation(case, 'cpu') as sim:\n for _ in range(7): sim.step()")
    assert bar["text/plain"] == "70%, t = 0.7, step 7"
    for code in ("result.plot()", "figure = result.plot()"):
        [picture] = cell(code)
        assert base64.b64decode(picture["image/png"]).startswith(b"\x89PNG")
