"""Forward and backward through the network: eagerly, or as two CUDA graphs."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Network = Callable[[Tensor], Sequence[Tensor]]


class EagerPass:
    def __init__(self, network: Network, images: Tensor) -> None:
        """`images` is the input buffer, which fixes the shape and memory layout."""
        self.network, self.images = network, images

    def forward(self, images: Tensor) -> Sequence[Tensor]:
        return self.network(self.images.copy_(images))

    def backward(self, loss: Tensor) -> None:
        loss.backward()


class GraphedPass:
    """Replays thousands of small kernels with two launches.

    The loss stays outside the graphs, since its shapes follow the labels. Gradients are added in
    place to the parameters' existing `grad`. Capturing runs the network, so the caller restores
    the gradients and running statistics afterwards.
    """

    def __init__(self, network: Network, images: Tensor) -> None:
        self.images = images
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(2):
                outputs = network(images)
                torch.autograd.backward(outputs, [torch.zeros_like(out) for out in outputs])
        self.gradients = [torch.zeros_like(out) for out in outputs]
        del outputs

        self.forward_graph, self.backward_graph = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.forward_graph, stream=stream):
            outputs = network(images)
        with torch.cuda.graph(self.backward_graph, self.forward_graph.pool(), stream=stream):
            torch.autograd.backward(outputs, self.gradients)
        self.outputs = [out.detach().requires_grad_() for out in outputs]

    def forward(self, images: Tensor) -> Sequence[Tensor]:
        self.images.copy_(images)
        self.forward_graph.replay()
        return self.outputs

    def backward(self, loss: Tensor) -> None:
        loss.backward()
        for output, gradient in zip(self.outputs, self.gradients, strict=True):
            if output.grad is None:
                gradient.zero_()
            else:
                gradient.copy_(output.grad)
            output.grad = None
        self.backward_graph.replay()
