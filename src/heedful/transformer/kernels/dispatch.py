"""The conditions that select a kernel: CPU features, row counts and tracing."""

from collections.abc import Mapping
from typing import Any

import torch

ROW_BLOCK = 32


def has_fast_bf16(capabilities: Mapping[str, Any], has_onednn: bool) -> bool:
    """Return whether bf16 matrix products use the CPU's bf16 instructions.

    torch reaches them only through oneDNN. Without it, as in some Arm builds, bf16 is many times
    slower than fp32.
    """
    return has_onednn and any(capabilities.get(x) for x in ("avx512_bf16", "amx_bf16", "bf16"))


_CAPABILITIES, _HAS_ONEDNN = torch.cpu.get_capabilities(), torch.backends.mkldnn.is_available()
CPU_HAS_BF16 = has_fast_bf16(_CAPABILITIES, _HAS_ONEDNN)
# MKL, torch's default for fp32 products, does not use AVX-512 on AMD processors. oneDNN does.
PREFER_ONEDNN = bool(
    _HAS_ONEDNN and _CAPABILITIES.get("avx512_f") and "AMD" in _CAPABILITIES["cpu_name"]
)


def is_tracing() -> bool:
    """Return whether `torch.compile`, `torch.export` or a `torch.func` transform is running."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def round_up_rows(row_count: int) -> int:
    """Round `row_count` up to one of a few sizes, since oneDNN compiles each new shape in 2 ms."""
    if row_count <= ROW_BLOCK // 2 or not (PREFER_ONEDNN or CPU_HAS_BF16):
        return row_count
    multiple = ROW_BLOCK
    if row_count >= 4 * ROW_BLOCK:
        multiple = max(2 * ROW_BLOCK, 1 << (row_count.bit_length() - 6))
    return -(-row_count // multiple) * multiple
