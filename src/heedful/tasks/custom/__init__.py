"""A task that the user defines with `module._target_` and `data._target_`."""
