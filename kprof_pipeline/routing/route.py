"""Calling one measured kernel from a program, only on inputs like those that it was measured on."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kprof_pipeline.capture.site import PLAIN, in_transform
from kprof_pipeline.capture.state import quietly
from kprof_pipeline.kernels.loading import Kernel
from kprof_pipeline.routing.choices import Choice
from kprof_pipeline.schema.definition import TensorSpec
from kprof_pipeline.schema.trace import ScalarInput

_ANY_NUMBER = object()


def _is_shared(tensor: Tensor) -> bool:
    """Whether something besides this tensor can reach its memory. The storage's object here is its second user."""
    storage = tensor.untyped_storage()
    return tensor._base is not None or not storage.resizable() or torch._C._storage_Use_Count(storage._cdata) > 2


def _owned(values: list[Any]) -> list[Any]:
    """A kernel may return the same buffer each time, or any strides, and the program expects neither."""
    fresh = [object()]
    alone = sys.getrefcount(fresh[0])
    for index in range(len(values)):
        held = sys.getrefcount(values[index]) > alone
        if isinstance(value := values[index], Tensor) and (held or _is_shared(value) or not value.is_contiguous()):
            values[index] = value.clone(memory_format=torch.contiguous_format)
    return values


class Route:
    """Gives None, with nothing done, for a call that it must not take."""

    def __init__(self, choice: Choice, kernel: Kernel, device: torch.device, on_error: Callable[[Exception], None]):
        self.choice, self.calls = choice, 0
        self._kernel, self._device, self._on_error = kernel, device, on_error
        self._function, self._broken = kernel.function, False
        self._is_native = choice.solution.spec.language.is_native
        definition, workload = choice.definition, choice.workload

        def form(spec: TensorSpec) -> tuple[torch.Size, torch.dtype]:
            return torch.Size(definition.shape_of(spec, workload.axes)), getattr(torch, spec.dtype.torch_name)

        self._tensors: list[tuple[int, torch.Size, torch.dtype]] = []
        self._others: list[tuple[int, Any]] = []
        for index, (name, spec) in enumerate(definition.inputs.items()):
            given = workload.inputs.get(name)
            if given is None and spec.optional:
                self._others.append((index, None))
            elif spec.shape is None:
                self._others.append((index, given.value if isinstance(given, ScalarInput) else _ANY_NUMBER))
            else:
                self._tensors.append((index, *form(spec)))
        self._outputs = [form(spec) for spec in definition.outputs.values()]

    @property
    def shapes(self) -> tuple[torch.Size, ...]:
        return tuple(shape for _, shape, _ in self._tensors)

    def is_for(self, inputs: Sequence[Any]) -> bool:
        """Whether the device, the scalars and the inputs left out are those of its workload."""
        for index, wanted in self._others:
            value = inputs[index]
            if not isinstance(value, int | float | None) or (
                value is None if wanted is _ANY_NUMBER else value != wanted
            ):
                return False
        return all(inputs[index].device == self._device for index, _, _ in self._tensors[:1])

    def _takes(self, inputs: Sequence[Any]) -> bool:
        differentiating, device = torch.is_grad_enabled(), self._device
        for index, shape, dtype in self._tensors:
            x = inputs[index]
            if type(x) not in PLAIN or x.shape != shape or x.dtype is not dtype or x.device != device:
                return False
            if not x.is_contiguous() or (differentiating and x.requires_grad):
                return False
        if self._others and not self.is_for(inputs):
            return False
        return not (self._broken or in_transform() or (device.index is not None and _elsewhere(device)))

    def fits_outputs(self, outputs: Sequence[Any]) -> bool:
        return [(each.shape, each.dtype) for each in outputs if type(each) in PLAIN] == self._outputs

    def _run(self, inputs: Sequence[Any]) -> list[Any]:
        if self._kernel.writes_outputs:
            outputs = [torch.empty(shape, dtype=dtype, device=self._device) for shape, dtype in self._outputs]
            self._function(*inputs, *outputs)
            return outputs
        result = self._function(*inputs)
        if isinstance(result, dict):
            result = [result[name] for name in self.choice.definition.outputs]
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        del result
        return _owned(outputs)

    def __call__(self, inputs: Sequence[Any]) -> Any:
        if not self._takes(inputs):
            return None
        try:
            if self._is_native:
                outputs = self._run(inputs)
            else:
                with quietly():  # it may itself call what it replaces
                    outputs = self._run(inputs)
        except Exception as error:  # noqa: BLE001 - the solution's code
            self._broken = True
            self._on_error(error)
            return None
        self.calls += 1
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _elsewhere(device: torch.device) -> bool:
    """A kernel is launched on the current GPU."""
    return torch.cuda.current_device() != device.index
