"""Text for a model's prompt, on writing C++ and CUDA solutions against TVM FFI."""

from pathlib import Path

__all__ = ["FFI_PROMPT", "FFI_PROMPT_SIMPLE"]

_GUIDE = Path(__file__).with_name("guide")

FFI_PROMPT_SIMPLE = (_GUIDE / "basics.md").read_text(encoding="utf-8")
"""The essentials, with one example for a CPU and one for CUDA."""

FFI_PROMPT = FFI_PROMPT_SIMPLE + "\n" + (_GUIDE / "details.md").read_text(encoding="utf-8")
"""The essentials, then the full signatures and more examples."""
