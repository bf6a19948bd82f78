"""The operations that ship with the package: their definitions, references and kernels."""

from kprof_pipeline.catalog import rmsnorm
from kprof_pipeline.catalog.operation import Operation

OPERATIONS: dict[str, Operation] = {"rmsnorm": rmsnorm.OPERATION}
