"""A network as Inductor's kernels, which one process compiles and another loads. This needs torch 2.8."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from uw_perception.networks.deploy import Deployed, channels_last
from uw_perception.networks.model_file import ModelFile

Forward = Callable[[Tensor], tuple[Tensor, Tensor]]


def is_available() -> bool:
    """Whether this torch can save what Inductor compiles."""
    import torch._inductor

    return hasattr(torch._inductor, "standalone_compile")


def freeze(deployed: Deployed, example: Tensor) -> tuple[torch.fx.GraphModule, list[Tensor]]:
    """Work out all that follows from the weights alone. The graph takes the canvas, and then those results.

    Inductor's own `freezing` does the same, but what it compiles cannot be saved.
    """
    from torch._inductor.constant_folding import constant_fold
    from torch.fx.experimental.proxy_tensor import make_fx

    module = make_fx(lambda canvas: deployed(canvas))(example)
    constant_fold(module)
    graph, constants = module.graph, []
    (last_input,) = graph.find_nodes(op="placeholder")
    for node in graph.find_nodes(op="get_attr"):
        constants.append(getattr(module, node.target).detach())
        with graph.inserting_after(last_input):
            last_input = graph.placeholder(f"constant_{len(constants)}")
        node.replace_all_uses_with(last_input)
        graph.erase_node(node)
    return torch.fx.GraphModule({}, graph), constants


def compile_network(model: ModelFile, precision: str, device: str, shape: tuple[int, int, int], path: Path) -> None:
    """Write the kernels for one shape, with their constants. This changes the process's environment."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(path.parent / "inductor")
    example, kernels = torch.zeros(*shape, 3, dtype=torch.uint8, device=device), path.with_suffix(".kernels")
    with torch.no_grad():
        graph, constants = freeze(channels_last(model, precision, device), example)
        artifact = torch._inductor.standalone_compile(
            graph, [example, *constants], dynamic_shapes="from_example_inputs"
        )
    artifact.save(path=str(kernels))
    torch.save([torch.frombuffer(bytearray(kernels.read_bytes()), dtype=torch.uint8), *constants], path)


def load_compiled(path: Path) -> Forward:
    """Load what `compile_network` wrote."""
    kernels, *constants = torch.load(path, weights_only=True)
    with tempfile.NamedTemporaryFile() as file:
        file.write(kernels.numpy().tobytes())
        file.flush()
        artifact = torch._inductor.CompiledArtifact.load(path=file.name)  # type: ignore[attr-defined]
    return lambda canvas: artifact(canvas, *constants)
