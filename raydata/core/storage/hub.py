"""The Hugging Face Hub is read like a bucket, through its own file system."""

from collections.abc import Mapping
from typing import Any, NoReturn

import pyarrow as pa
import urllib3

from raydata.core.errors import UsageError, one_line
from raydata.core.storage.bucket import DOWNLOADED, Bucket, Object, Page, Refused
from raydata.core.storage.downloads import Response
from raydata.core.storage.retries import Unavailable

try:
    import huggingface_hub as hub
except ImportError:
    raise UsageError("hf:// needs huggingface_hub: install raydata's `hub` extra.") from None

_DOWNLOAD_SECONDS = 60


class HubClient:
    """The library finds the user's token by itself, and sends it with every request."""

    def __init__(self) -> None:
        self.files = hub.HfFileSystem(skip_instance_cache=True)

    def download(self, key: str, headers: Mapping[str, str]) -> Response:
        """The file system's own `open` would first list the file's folder, in every worker."""
        place: Any = self.files.resolve_path(f"datasets/{key}")
        url = hub.hf_hub_url(
            place.repo_id, place.path_in_repo, repo_type="dataset", revision=place.revision
        )
        sent = {**hub.utils.build_hf_headers(), "accept-encoding": "identity", **headers}
        answer = hub.get_session().get(url, headers=sent, timeout=_DOWNLOAD_SECONDS)
        if answer.status_code not in DOWNLOADED:
            raise Refused(answer.status_code, answer.headers.get("x-error-message", ""))
        return urllib3.HTTPResponse(answer.content, status=answer.status_code)


class HubBucket(Bucket[HubClient]):
    """Its name is `datasets`, and a key is `OWNER/NAME[@REVISION]/PATH`."""

    scheme, unsigned_variable, payer_setting = "hf", "HF_HUB_DISABLE_IMPLICIT_TOKEN", ""

    def __init__(self, name: str) -> None:
        if name != "datasets":
            raise UsageError(
                f"Write a dataset on the Hub as hf://datasets/OWNER/NAME, not hf://{name}."
            )
        super().__init__(name, has_credentials=False)

    def _find_credentials(self) -> None:
        return None

    def _connect(self, credentials: Any) -> HubClient:
        return HubClient()

    def _translate(self, error: Exception) -> Exception:
        if isinstance(error, hub.errors.OfflineModeIsEnabled):
            return UsageError("hf:// needs the network, and HF_HUB_OFFLINE is set.")
        if isinstance(error, hub.errors.HfHubHTTPError):
            return Refused(error.response.status_code, error.server_message or "")
        if any(kind.__name__ == "TransportError" for kind in type(error).__mro__):
            return Unavailable(one_line(error))  # of httpx, under the name that this version uses
        return error

    def _stat(self, key: str) -> Object:
        found = self._info(key)
        if found["type"] != "file":
            raise self._missing(key)
        return _object(key, found)

    def _info(self, key: str) -> dict[str, Any]:
        def described(client: HubClient) -> dict[str, Any]:
            place: Any = client.files.resolve_path(path := f"{self.name}/{key}")
            return client.files.info(path, refresh=True, expand_info=bool(place.path_in_repo))

        return self._send(key, described)

    def is_folder(self, key: str) -> bool:
        try:
            return self._info(key)["type"] == "directory"
        except FileNotFoundError:
            return False

    def _page(self, prefix: str, recursive: bool, most: int, token: str | None) -> Page:
        def listed(client: HubClient) -> Page:
            files, path = client.files, f"{self.name}/{prefix}".rstrip("/")
            depth = None if recursive else 1
            found: Any = files.find(path, depth, not recursive, True, refresh=True)
            start = len(files.resolve_path(path).unresolve()) + 1
            below = {prefix + name[start:]: each for name, each in found.items() if name[start:]}
            return Page(
                [_object(key, each) for key, each in below.items() if each["type"] == "file"],
                [f"{key}/" for key, each in below.items() if each["type"] != "file"],
                None,
            )

        return self._send(prefix, listed)

    def check(self, key: str) -> None:
        try:
            self._send(key, lambda client: client.files.resolve_path(f"{self.name}/{key}"))
        except (FileNotFoundError, PermissionError, NotImplementedError, ValueError) as error:
            raise UsageError(
                f"Cannot open {self.uri}/{key} ({one_line(error)}): check its name, or log in with "
                "`hf auth login` or HF_TOKEN."
            ) from error

    def write(self, key: str, source: pa.NativeFile) -> NoReturn:
        self._delete(key)

    def _copy(self, source: Object, key: str) -> NoReturn:
        self._delete(key)

    def _delete(self, key: str) -> NoReturn:
        raise UsageError(
            "raydata only reads hf://: write to a folder or a bucket, and upload that."
        )


def _object(key: str, found: Mapping[str, Any]) -> Object:
    """A listing gives no times. The start of a file's hash changes just as one would."""
    return Object(key, found["size"], int(found["blob_id"][:15], 16))
