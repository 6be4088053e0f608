"""A local Ray that serves one run, and that nobody watches, starts and stops seconds sooner."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock


@contextlib.contextmanager
def lean() -> Iterator[dict[str, Any]]:
    """Around `ray.init`, which also takes the settings that this yields.

    It has no switch for the autoscaler, the log relay and the usage reporter, or for importing the
    dashboard's libraries. Should Ray rename what is patched here, it merely starts slowly again.
    """
    from ray._private import node, utils

    starters = dict.fromkeys(
        ("start_monitor", "start_log_monitor", "start_api_server"), mock.DEFAULT
    )
    as_if_not_installed = mock.Mock(return_value=ImportError())
    with (
        mock.patch.multiple(node.Node, create=True, **starters),
        mock.patch.object(
            utils, "get_dashboard_dependency_error", as_if_not_installed, create=True
        ),
    ):
        quiet = {"enable_metrics_collection": False, "task_events_report_interval_ms": 0}
        yield {"_system_config": quiet}
