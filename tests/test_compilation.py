from types import SimpleNamespace

import pytest
import torch
from helpers import METHODS, build, quiet_trainer, toy_data, train
from torch._dynamo.testing import CompileCounterWithBackend

import ssl_mismatch
from ssl_mismatch.training.compilation import Compilation
from ssl_mismatch.training.metrics_file import read_metrics

TRACEABLE = [method for method in METHODS if getattr(ssl_mismatch, method).traceable]


@pytest.fixture(autouse=True)
def forget_graphs():
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()


def test_the_core_methods_are_traceable():
    assert {"CCPL", "CHMatch", "FixMatch", "FlexMatch", "OpenMatch", "Supervised"} <= set(TRACEABLE)


@pytest.mark.parametrize("method", TRACEABLE)
def test_one_graph_serves_every_step_of_a_stage_and_trains_alike(method, toy, tmp_path):
    backend, settings = CompileCounterWithBackend("aot_eager"), {"val_check_interval": 3, "log_every_n_steps": 2}
    compiled, _ = train(method, toy_data(toy), 10, "compiled", callbacks=[Compilation(True, backend)], **settings)
    assert backend.frame_count == (2 if method in ("SSB", "PoolMatch") else 1)
    assert not torch._dynamo.utils.counters["graph_break"]

    eager, _ = train(method, toy_data(toy), 10, "eager", **settings)
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict(), rtol=0.05, atol=0.01)
    assert (
        read_metrics(tmp_path / "compiled/metrics.csv")[0].keys()
        == read_metrics(tmp_path / "eager/metrics.csv")[0].keys()
    )


def test_a_run_goes_on_when_the_compiler_fails(toy, capsys):
    def broken(graph, inputs):
        raise RuntimeError("no C compiler")

    _, trainer = train("FixMatch", toy_data(toy), 3, callbacks=[Compilation(True, broken)])
    assert trainer.global_step == 3
    assert capsys.readouterr().out.count("Compiling failed") == 1


@pytest.mark.parametrize(
    ("device", "ranks", "steps", "method", "expected"),
    [
        ("cuda", 1, 15_000, "CCPL", True),
        ("cpu", 1, 15_000, "CCPL", False),
        ("cuda", 2, 15_000, "CCPL", False),
        ("cuda", 1, 600, "CCPL", False),
        ("cuda", 1, 15_000, "DS3L", False),
    ],
)
def test_only_long_runs_on_one_gpu_compile_by_default(device, ranks, steps, method, expected, toy):
    compilation = next(callback for callback in quiet_trainer(1).callbacks if isinstance(callback, Compilation))
    run = SimpleNamespace(strategy=SimpleNamespace(root_device=torch.device(device)), world_size=ranks, max_steps=steps)
    assert compilation.applies(run, build(method, toy_data(toy))) == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("method", TRACEABLE)
def test_cuda_graphs_learn(method, toy, capsys):
    _, trainer = train(method, toy_data(toy), 60, accelerator="cuda", precision="auto", compile=True)
    assert trainer.callback_metrics["val/accuracy"] > 0.85
    assert "Compiling failed" not in capsys.readouterr().out
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
