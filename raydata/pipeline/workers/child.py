"""A child runs a generator function in a process of its own, whose death the caller survives."""

import contextlib
import ctypes
import faulthandler
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from raydata.core.errors import BadInput, RaydataError

Service = Callable[..., Iterator[Any]]  # yields anything but None or an exception
_PR_SET_PDEATHSIG = 1


class ChildDied(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(signal.Signals(-status).name if status < 0 else f"exit status {status}")
        self.status = status


def can_fork() -> bool:
    """Say whether a fork is safe, which spares the child its imports.

    Another thread might hold a lock. So fork only for raydata's own code: a user's libraries may
    have threads that Python does not see.
    """
    return sys.platform == "linux" and threading.active_count() == 1


class Child:
    """A child hands calls to `service`, one at a time. Its process starts with the first call, and
    again with the first call after a death."""

    def __init__(self, service: Service, fork: bool = False) -> None:
        self._service, self._fork = service, fork
        self._process: subprocess.Popen[bytes] | _ForkedProcess | None = None
        self._pipe: Connection
        self.started = False

    def call(self, *arguments: Any) -> Iterator[Any]:
        """Yield what the service yields. Raises what the service raises, or ChildDied."""
        self.send(*arguments)
        try:
            while (result := self.receive()) is not None:
                yield result
        except GeneratorExit:  # the rest of this call must not be taken for the next one's answer
            self.close()
            raise

    def send(self, *arguments: Any) -> None:
        if self._process is None:
            self._start()
        with contextlib.suppress(ConnectionError):  # `receive` reports the death
            self._pipe.send(arguments)

    def receive(self) -> Any:
        """Return the next result of the call that was sent, or None at its end."""
        if not self.started:
            self.confirm_start()
        return self._message()

    def confirm_start(self) -> None:
        """Wait until a new process has loaded the service. If it dies before that, no input is to
        blame."""
        try:
            self._message()
        except ChildDied as death:
            if death.status == -signal.SIGKILL:
                raise
            raise RaydataError(
                f"A worker process cannot start on this machine ({death})."
            ) from None
        self.started = True

    def _message(self) -> Any:
        assert self._process
        try:
            message = self._pipe.recv()
        except (EOFError, OSError):
            status, self._process = self._process.wait(), None
            self._pipe.close()
            raise ChildDied(status) from None
        if isinstance(message, BaseException):
            raise message
        return message

    def fileno(self) -> int:
        """Return the pipe's descriptor, with which a caller waits on several children at once."""
        return self._pipe.fileno()

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None
            self._pipe.close()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        self._pipe, self.started = Connection(ours.detach()), False
        with theirs:
            if self._fork:
                self._process, self.started = _ForkedProcess(self._service, theirs), True
                return
            # Not multiprocessing's spawn, which would run the user's script again.
            program = f"from {__name__} import _main; _main({theirs.fileno()})"
            environment = {
                "OMP_NUM_THREADS": "1",  # as in a Ray actor with one CPU
                **os.environ,
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            }
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is for the parent, which ends its children
            )
        with contextlib.suppress(ConnectionError):
            self._pipe.send_bytes(_dumps(self._service))


class _ForkedProcess:
    """This forked process has the two methods of `subprocess.Popen` that a Child needs."""

    def __init__(self, service: Service, pipe: socket.socket) -> None:
        parent, self._pid = os.getpid(), os.fork()
        if not self._pid:
            try:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                faulthandler.disable()  # a crash here is expected, and the parent reports it
                # A fork shares the dataset's lock, so it must not outlive its parent.
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
                if os.getppid() == parent:
                    _serve(Connection(pipe.detach()), service)
            finally:
                os._exit(1)

    def kill(self) -> None:
        os.kill(self._pid, signal.SIGKILL)

    def wait(self) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])


def _dumps(value: Any) -> bytes:
    import cloudpickle

    return cloudpickle.dumps(value)


def _main(descriptor: int) -> NoReturn:
    pipe = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):  # the parent is gone
        try:
            service = pipe.recv()
        except Exception as error:
            _send_error(pipe, error)
        else:
            pipe.send("ready")
            _serve(pipe, service)
    os._exit(1)


def _serve(pipe: Connection, service: Service) -> NoReturn:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # so that a timeout ends this process
    while True:
        arguments = pipe.recv()
        try:
            for result in service(*arguments):
                pipe.send(result)
            sys.stdout.flush()  # the process will be killed, and a user's code may have printed
            pipe.send(None)
        except Exception as error:
            _send_error(pipe, error)


def _send_error(pipe: Connection, error: Exception) -> None:
    if not isinstance(error, BadInput | RaydataError):
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
    try:
        pickle.loads(message := _dumps(error))
    except Exception:  # not every exception survives pickling
        message = _dumps(RuntimeError("".join(traceback.format_exception(error))))
    pipe.send_bytes(message)
