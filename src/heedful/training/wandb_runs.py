"""Starts a Weights & Biases run, with the mode, the host and the login of W&B's own settings."""

import os
from pathlib import Path
from typing import Any, Literal

lazy import wandb
lazy from wandb.sdk.lib.wbauth import authenticate_session
lazy from wandb.sdk.wandb_setup import singleton

from heedful.config.schema import Config
from heedful.console import log
from heedful.errors import UserError

type _Mode = Literal["online", "offline", "shared", "disabled", "dryrun", "run"]

_UPLOADING_MODES = ("online", "run", "shared")


def resolve_wandb_mode(force_offline: bool) -> _Mode:
    """Return W&B's mode, which uploads only if its settings allow that and it has a login.

    This sends no request.
    """
    # W&B reads its settings once in a process, and `wandb offline` may have run since then.
    session = singleton().settings
    current = wandb.Settings(settings_system=session.settings_system, silent=True)
    current.update_from_system_settings()
    current.update_from_env_vars(dict(os.environ))
    for mode in (current.mode, session.mode):
        if mode not in _UPLOADING_MODES:
            return "disabled" if mode == "disabled" else "offline"
    if force_offline:
        return "offline"
    try:
        credentials = authenticate_session(
            host=session.base_url, source="heedful", prompt=False, update_session=False
        )
    except wandb.errors.AuthenticationError as error:
        raise UserError(
            f"The W&B login is invalid ({error}). Run: wandb login --relogin"
        ) from error
    return session.mode if credentials else "offline"


def start_wandb_run(
    config: Config, directory: Path, run_id: str, name: str, group: str | None
) -> Any:
    """Start the W&B run `run_id`, or resume it, with its files in `directory`."""
    # This has no equivalent in `wandb.Settings`. `isolate_lightning` restores the environment.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    mode = resolve_wandb_mode(config.logger.offline)
    if mode == "offline":
        log.warning(
            "W&B is offline. To upload this run, use `wandb login`, then: "
            f"wandb sync {directory / 'wandb'}/offline-run-*"
        )
    settings = wandb.Settings(
        mode=mode, silent=True, console="off", disable_git=True, x_disable_meta=True
    )
    try:
        run = wandb.init(
            entity=config.logger.entity,
            project=config.logger.project or singleton().settings.project or "heedful",
            tags=config.logger.tags or None,
            id=run_id,
            name=name,
            group=group,
            dir=directory,
            config=config.model_dump(),
            resume="allow",
            reinit="create_new",
            settings=settings,
        )
    except (wandb.Error, ValueError) as error:
        advice = "" if mode == "offline" else " logger.offline=true trains without the server."
        raise UserError(f"W&B cannot start the run: {error}{advice}") from error
    run.define_metric("*", step_metric="trainer/global_step")
    if mode in _UPLOADING_MODES:
        log.info(f"W&B: {run.url}")
    return run
