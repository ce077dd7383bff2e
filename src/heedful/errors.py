"""The errors that the command reports in one message, with no traceback."""


class UserError(Exception):
    """A mistake in the input or the config. The message names the cause and the fix."""


class RunPruned(Exception):
    """A search has ended this job early. The job has not failed."""


class SignalInterrupt(BaseException):
    """A signal ended the work. What was done is saved."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal
