"""A stand-in for `subprocess.Popen` that saves each process the seconds of importing Lightning.

It runs `python -m MODULE` in a real process, which a server forks after importing the libraries.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys

IS_SUPPORTED = sys.platform == "linux"
_PRELOADED_MODULES = [
    "heedful.experiments.job",
    "heedful.tasks.forecasting.pipeline",
    "heedful.tasks.translation.pipeline",
]


def _run_module(arguments, environment, directory, connections):
    for descriptor, connection in connections.items():
        os.dup2(connection.fileno(), descriptor)
        connection.close()
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout, sys.stderr = (os.fdopen(x, "w", buffering=1, closefd=False) for x in (1, 2))
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


class ForkedProcess:
    def __init__(self, command, stdin=None, stdout=None, stderr=None, encoding=None, env=None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED_MODULES)
        streams, connections = [None, None, None], {}
        for descriptor, mode in enumerate((stdin, stdout, stderr)):
            if mode == subprocess.PIPE:
                reader, writer = context.Pipe(duplex=False)
                own_end, connections[descriptor] = (
                    (reader, writer) if descriptor else (writer, reader)
                )
                with own_end:
                    file_mode = "r" if descriptor else "w"
                    streams[descriptor] = os.fdopen(
                        os.dup(own_end.fileno()), file_mode, encoding=encoding
                    )
        self.stdin, self.stdout, self.stderr = streams
        self.args = command[command.index("-m") + 1 :]
        arguments = self.args, dict(env or os.environ), os.getcwd(), connections  # noqa: PTH109
        self.process = context.Process(target=_run_module, args=arguments)
        self.process.start()
        self.pid = self.process.pid
        for connection in connections.values():
            connection.close()

    @property
    def returncode(self):
        return self.process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self.process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self):
        outputs = self.stdout.read(), self.stderr.read()
        self.wait()
        return outputs

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
