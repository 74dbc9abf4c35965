"""The training step in CUDA graphs, real and emulated, and on several processes."""

import socket
import subprocess
import sys

import emulated_gpu
import pytest
import torch
from support import CLASSES
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from training_setup import CPU, QUICK, dataset_at, losses_over, make_step

from uw_perception.core.errors import ConfigError
from uw_perception.networks.deploy import Deployed
from uw_perception.networks.model_file import open_model
from uw_perception.networks.network import load_network
from uw_perception.training.augment.transforms import augment
from uw_perception.training.checkpoint import load_checkpoint
from uw_perception.training.distributed import ProcessGroup, process_group
from uw_perception.training.losses.assigner import Targets
from uw_perception.training.losses.detection import DetectionLoss
from uw_perception.training.recipe import load_recipe, make_recipe


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no NVIDIA GPU")
@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("name", ["default", "mu-released", "dsw"])
def test_cuda_graphs_train_as_eager_steps_do(small, tmp_path, name, resident):
    dataset, recipe = dataset_at(small, tmp_path, 256), load_recipe(name, {"image_size": 256, "batch": 8})
    with torch.cuda.stream(torch.cuda.Stream()):
        graphed = losses_over(40, dataset, recipe, ProcessGroup(torch.device("cuda:0")), resident=resident)
        eager = losses_over(40, dataset, recipe, ProcessGroup(torch.device("cuda:0")), resident=resident, graphs=False)
    assert sum(graphed[-6:]) == pytest.approx(sum(eager[-6:]), rel=0.15)
    assert sum(graphed[-2:]) < sum(graphed[12:14])


@pytest.mark.parametrize("name", ["default", "mu-released", "dsw"])
def test_emulated_graphs_train_exactly_as_eager_steps_do(small, tmp_path, monkeypatch, name):
    dataset, recipe = dataset_at(small, tmp_path), load_recipe(name, {"image_size": 96, "batch": 2})
    emulated_gpu.install(monkeypatch)
    eager = losses_over(7, dataset, recipe, graphs=False)
    before = next(emulated_gpu.replays)
    assert losses_over(7, dataset, recipe) == eager
    assert next(emulated_gpu.replays) - before - 1 == 2 * 4


def test_a_label_count_that_is_first_seen_late_is_not_run_eagerly(small, tmp_path, monkeypatch):
    emulated_gpu.install(monkeypatch)
    loader, step = make_step(dataset_at(small, tmp_path), make_recipe({"image_size": 96, "batch": 2}))
    batch = loader.prepare(0, mosaic=False)
    for _ in range(4):
        step(batch, update=True)
    longer = torch.nn.functional.pad(batch.plan[-1], (0, 0, 0, 16))
    before = next(emulated_gpu.replays)
    step(batch._replace(plan=[*batch.plan[:-1], longer]), update=False)
    assert next(emulated_gpu.replays) - before - 1 == 1 and step.optimizer.gradients.any()


@pytest.mark.parametrize("name", ["default", "mu-released"])
def test_gradients_keep_their_parameters_strides_in_one_buffer(small, tmp_path, name):
    loader, step = make_step(dataset_at(small, tmp_path), load_recipe(name, {"image_size": 96, "batch": 2}))
    step(loader.prepare(0, mosaic=True), update=False)
    trained = [parameter for parameter in step.network.parameters() if parameter.requires_grad]
    assert all(parameter.grad.stride() == parameter.stride() for parameter in trained)
    assert sum(p.grad.count_nonzero() for p in trained) == step.optimizer.gradients.count_nonzero() > 10**5


class HostTensors(TorchDispatchMode):
    """Collects the operators that touch a tensor which is not on the GPU."""

    def __init__(self):
        super().__init__()
        self.operators = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        results = operator(*args, **(kwargs or {}))
        tensors = filter(torch.is_tensor, tree_leaves((args, kwargs, results)))
        if operator.namespace == "aten" and any(tensor.device.type == "cpu" for tensor in tensors):
            self.operators.add(operator)
        return results


@pytest.mark.skipif(not torch.version.cuda, reason="fake CUDA tensors need a CUDA build of torch")
@pytest.mark.parametrize(("name", "model"), [("urpc", "yolov8n"), ("mu-released", "yolov8-mu"), ("dsw", "dsw-yolov8n")])
def test_on_fake_cuda_tensors_nothing_touches_or_waits_for_the_host(small, tmp_path, name, model):
    recipe = load_recipe(name, {"image_size": 96, "batch": 8})
    loader, step = make_step(dataset_at(small, tmp_path), recipe)
    loss, deployed = DetectionLoss(recipe.box_loss, loader.canvas_hw, (8, 16, 32)), Deployed(open_model(model), "fp16")
    mode = FakeTensorMode()

    def on_gpu(tensor):
        layout = tensor.shape, tensor.stride()
        with mode:
            return torch.empty_strided(*layout, dtype=tensor.dtype, device="cuda:0")

    for module in (*step.network.modules(), *loss.modules(), *deployed.modules()):
        for tensors in (module._parameters, module._buffers):
            tensors.update({key: on_gpu(tensor) for key, tensor in tensors.items() if tensor is not None})
    plan, pixels = [on_gpu(part) for part in loader.prepare(0, mosaic=True).plan], on_gpu(loader.pixels)
    canvas = on_gpu(torch.zeros(1, 96, 160, 3, dtype=torch.uint8))
    with mode, HostTensors() as host:
        images, labels = augment(pixels, plan, loader.canvas_hw), plan[-1]
        torch.set_autocast_dtype("cuda", torch.bfloat16)
        torch.set_autocast_enabled("cuda", True)  # `torch.autocast` turns itself off where there is no GPU
        try:
            outputs = step.network(images)
        finally:
            torch.set_autocast_enabled("cuda", False)
        targets = Targets(labels[:, 0].long(), labels[:, 1].long(), labels[:, 2:])
        results = [outputs["boxes"], loss(outputs["boxes"], outputs["scores"], targets), *deployed(canvas)]
    assert host.operators == set() and {result.device.type for result in results} == {"cuda"}
    assert [result.dtype for result in results] == [torch.bfloat16, *[torch.float32] * 3]


def train_on_two_processes(module, data, out):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m {module}"
    words = [sys.executable, *launcher.split(), "train", "--data", data, "--out", out, "--epochs", 4, *QUICK]
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_two_processes_share_the_work_and_graphs_change_nothing(small, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    output = train_on_two_processes("uw_perception", small, tmp_path / "run")
    state, tensors = load_checkpoint(tmp_path / "run")
    assert (state.processes, state.progress.step, output.count("Epoch 4:")) == (2, 8, 1)
    assert not torch.equal(
        tensors["network/model.0.conv.weight"], load_network(open_model("dsw-yolov8n")).model[0].conv.weight
    )
    assert open_model(tmp_path / "run/best.safetensors").class_names == CLASSES
    output = train_on_two_processes("emulated_gpu", small, tmp_path / "graphed")
    assert output.count("Replayed") == 2 and "Replayed 0" not in output
    torch.testing.assert_close(load_checkpoint(tmp_path / "graphed")[1], tensors, rtol=0, atol=0)


def step_on_one_of_two(rank, dataset_path, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    processes, recipe = ProcessGroup(CPU.device, rank, 2), make_recipe({"image_size": 96, "batch": 2})
    emulated_gpu.install(pytest.MonkeyPatch())
    loader, step = make_step(dataset_at(dataset_path, folder), recipe, processes)
    step.optimizer.schedule(0, 1, 0)
    for number in range(6):
        step(loader.prepare(number, mosaic=number % 2 == rank), update=True)
    torch.save([*step.network.parameters(), step.totals], folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_processes_that_replay_different_graphs_keep_the_same_weights(small, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(step_on_one_of_two, (small, tmp_path), 2)
    (*first, first_losses), (*second, second_losses) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert all(map(torch.equal, first, second)) and not torch.equal(first_losses, second_losses)


def test_a_torch_without_distributed_is_named(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.distributed, "is_available", lambda: False)
    with pytest.raises(ConfigError, match="without torchrun"), process_group("cpu"):
        pass
