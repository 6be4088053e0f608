"""Run a command, and turn whatever stops it into one sentence and an exit status."""

import gc
import io
import shlex
import sys
from collections.abc import Sequence

from raydata.core.errors import OutageError, RaydataError, UsageError, names_must_be_utf8, one_line

_RESUME = "Run the same command again to resume."


def main(argv: Sequence[str] | None = None) -> int:
    from raydata.cli.arguments import parser  # after `program` has tuned the collector

    argv = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class may be named in any script
        sys.stdout.reconfigure(errors="backslashreplace")
    resume = ""
    try:
        values = vars(parser().parse_args(argv))
        resume = f" {_RESUME}" if "out" in values else ""
        from raydata.cli import commands  # not before, so that --help is quick

        with names_must_be_utf8():
            return commands.run(values, shlex.join(["raydata", *argv]))
    except UsageError as error:
        return _stop(error.with_flags(), 2)
    except OutageError as error:
        return _stop(error.with_flags() + resume, 1)
    except RaydataError as error:
        return _stop(error.with_flags(), 1)
    except BrokenPipeError:
        return 1
    except OSError as error:
        return _stop(f"The storage failed ({one_line(error)}).{resume}", 1)
    except KeyboardInterrupt:
        return _stop(f"Interrupted.{resume}", 130)


def program() -> int:
    """`main` in a process of its own, where collecting garbage mostly slows imports and listing."""
    gc.set_threshold(100_000)
    _start_arrow_without_pandas()
    status = main()
    gc.freeze()  # or the interpreter's exit would walk every imported module
    return status


class _HidePandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ImportError(name)


def _start_arrow_without_pandas() -> None:
    """Arrow imports pandas as it makes its first array, which takes a quarter of a small job's
    time. It looks only once, and no command gives it a pandas object."""
    import pyarrow as pa

    sys.meta_path.insert(0, _HidePandas())
    pa.array([0])
    del sys.meta_path[0]


def _stop(message: str, status: int) -> int:
    from raydata.cli.summary import escaped

    print(f"raydata: {escaped(message)}", file=sys.stderr)
    return status
