"""This package puts local paths, S3, Google Cloud Storage and the Hub behind one small interface.

Every request to a bucket is retried while the store throttles or is down, and at last raises
`OutageError`. An `OSError` from a bucket is always about one object: it is missing, closed to
us, or damaged. An object that is stored with `Content-Encoding: gzip` is read as its content.
"""

from raydata.core.storage.files import (
    RemoteFile,
    SizeChanged,
    check_bucket,
    info,
    objects,
    open_file,
    read_bytes,
    read_listed,
    read_sized,
    worker_environment,
)
from raydata.core.storage.folder import Folder
from raydata.core.storage.paths import PathLike, is_remote, local_path, locate, printable, storable
from raydata.core.storage.retries import (
    REMOTE_REQUESTS,
    RequestPool,
    in_parallel,
    request_threads,
    single_try,
)
from raydata.core.storage.scratch import scratch_folder

__all__ = [
    "REMOTE_REQUESTS",
    "Folder",
    "PathLike",
    "RemoteFile",
    "RequestPool",
    "SizeChanged",
    "check_bucket",
    "in_parallel",
    "info",
    "is_remote",
    "local_path",
    "locate",
    "objects",
    "open_file",
    "printable",
    "read_bytes",
    "read_listed",
    "read_sized",
    "request_threads",
    "scratch_folder",
    "single_try",
    "storable",
    "worker_environment",
]
