"""Devices, signals and the memory allocator of the host machine."""
