"""What users are told about GPUs, with the driver and JAX's plugins mocked."""

import logging
import subprocess
import sys

import jax
import pytest

import mendelax as mx
from mendelax.kernel import devices
from mendelax.kernel.devices import choose_devices, first_device, in_turn

pytestmark = pytest.mark.skipif(jax.default_backend() == "gpu", reason="there is a GPU")
JAX_LOG = logging.getLogger("jax._src.xla_bridge")


def no_plugin():
    JAX_LOG.warning("An NVIDIA GPU may be present, but a CUDA-enabled jaxlib is not installed.")


def plugin_fails_to_load():
    error = RuntimeError("Unable to load cuDNN.")
    JAX_LOG.error("Exception when calling jax_plugins.xla_cuda13.initialize()", exc_info=error)


def backend_fails():
    raise RuntimeError("Unable to initialize backend 'cuda': driver too old")


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def install(driver, start=lambda: None):
        starts = [start]
        monkeypatch.setattr(devices, "_NVIDIA_FILES", [tmp_path] * driver)
        monkeypatch.setattr(jax, "default_backend", lambda: (starts and starts.pop()()) or "cpu")

    def forget(platforms):
        devices._start_jax.cache_clear()
        devices._point_out_idle_gpu.cache_clear()
        jax.config.update("jax_platforms", platforms)

    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    platforms = jax.config.values["jax_platforms"]
    forget(None)
    yield install
    forget(platforms)


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (no_plugin, "without its CUDA plugin"),
        (plugin_fails_to_load, "Unable to load cuDNN"),
        (backend_fails, "driver too old"),
    ],
)
def test_a_gpu_that_jax_cannot_use_is_pointed_out_once(machine, caplog, start, cause):
    machine(driver=True, start=start)
    choose_devices("cpu")
    assert not caplog.messages
    assert {choose_devices("auto")[0].platform for _ in range(3)} == {"cpu"}
    (message,) = caplog.messages
    assert cause in message
    assert message.endswith("-m pip install 'jax[cuda13]'")
    with pytest.raises(mx.InputError, match=cause):
        choose_devices("gpu")


def test_no_gpu_is_an_error_only_when_one_is_asked_for(machine, caplog):
    machine(driver=False)
    choose_devices("auto")
    assert not caplog.messages
    with pytest.raises(mx.InputError, match="no NVIDIA driver"):
        choose_devices("gpu")


def test_a_gpu_hidden_on_purpose_gets_no_note(machine, caplog, monkeypatch):
    machine(driver=True, start=no_plugin)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    choose_devices("auto")
    assert not caplog.messages
    with pytest.raises(mx.InputError, match="CUDA_VISIBLE_DEVICES hides"):
        choose_devices("gpu")


def test_a_platform_that_was_asked_for_is_not_replaced(machine):
    machine(driver=True, start=backend_fails)
    jax.config.update("jax_platforms", "cuda")
    with pytest.raises(mx.InputError, match=r"JAX_PLATFORMS=cuda.*driver too old"):
        choose_devices("auto")


def test_batches_may_start_on_different_devices():
    token = first_device.set(4)
    try:
        assert in_turn(["a", "b", "c"]) == ["b", "c", "a"]
    finally:
        first_device.reset(token)


def test_predictions_never_use_the_default_device():
    # A second CPU device stands in for a GPU.
    code = """
import jax, numpy as np, mendelax as mx
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_default_device", jax.devices()[1])
from mendelax.samplers import predictive

class Mean(mx.Model):
    def parameters(self, data):
        return {"mu": mx.priors.Normal(0.0, 1.0)}
    def log_likelihood(self, p, row):
        return -((row["y"] - p["mu"]) ** 2) / 2
    def simulate(self, key, p, row):
        return {"y": p["mu"] + jax.random.normal(key)}

used = set()
def watched(function):
    def call(*given):
        found = function(*given)
        used.update(each.device.id for each in jax.tree.leaves(found))
        return found
    return call
for name in ("_predict", "_pointwise", "leave_out_rows"):
    setattr(predictive, name, watched(getattr(predictive, name)))
data, draws = mx.Data({"y": np.zeros(3)}, np.ones(3, bool)), {"mu": np.linspace(-1, 1, 100)}
predictive.predict(Mean(), data, draws, 1)
predictive.leave_one_out(predictive.pointwise(Mean(), data, draws), np.full(100, 0.01))
assert used == {0}, used
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
