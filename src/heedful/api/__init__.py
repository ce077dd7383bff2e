"""The functions of the Python API. The commands are thin wrappers around them."""
