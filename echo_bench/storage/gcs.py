"""Google Cloud Storage, through Google's client."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, RefreshError
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY
from requests import RequestException
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError

from echo_bench.storage.client import CONNECTIONS, Entry, failure, patience

SIGN_IN = (
    "Run `gcloud auth application-default login` or set GOOGLE_APPLICATION_CREDENTIALS. "
    "On a Google Cloud machine, give its service account access to the bucket."
)
REACH = "Check the network, and STORAGE_EMULATOR_HOST if it is set."

_CHECK_SECONDS = 10
_UPLOAD_PART = 32 << 20
_FIELDS = "items(name,size,generation,contentEncoding),prefixes,nextPageToken"
_OTHER_ERRORS = (GoogleAuthError, DataCorruption, InvalidResponse, RequestException, HTTPError)


class Gcs:
    """A `Client`. Without credentials it can still read a public bucket."""

    def __init__(self, scheme: str, bucket: str) -> None:
        self._root, self.has_credentials = f"{scheme}://{bucket}/", True
        try:
            self._client = Client(project=None)
        except DefaultCredentialsError as error:
            if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
                raise failure(self._root, 401, error.args[0]) from error
            self._client, self.has_credentials = Client.create_anonymous_client(), False
        # requests keeps ten connections. Threads beyond those would each shake hands every time.
        if not getattr(self._client._http, "is_mtls", False):
            for scheme in ("http://", "https://"):
                self._client._http.mount(scheme, HTTPAdapter(pool_maxsize=CONNECTIONS))
        self._bucket = self._client.bucket(bucket)

    def check(self, prefix: str) -> None:
        briefly = {"timeout": _CHECK_SECONDS, "retry": DEFAULT_RETRY.with_timeout(_CHECK_SECONDS)}
        with self._translating(prefix):
            next(iter(self._bucket.list_blobs(prefix=prefix, max_results=1, **briefly)), None)

    def list(self, prefix: str, *, deep: bool = True, limit: int | None = None) -> Iterator[Entry]:
        with self._translating(prefix):
            listing = self._bucket.list_blobs(
                prefix=prefix, delimiter=None if deep else "/", page_size=limit, fields=_FIELDS
            )
            for page in listing.pages:
                yield from map(_entry, page)
                yield from map(Entry, page.prefixes)

    def stat(self, key: str) -> Entry:
        blob = self._bucket.blob(key)
        with self._translating(key):
            blob.reload()
        return _entry(blob)

    def read(self, key: str) -> bytes:
        with self._translating(key):
            return self._bucket.blob(key).download_as_bytes()

    def read_part(self, entry: Entry, start: int, stop: int) -> bytes:
        with self._translating(entry.key):
            return self._bucket.blob(entry.key).download_as_bytes(
                start=start,
                end=stop - 1,
                raw_download=True,
                if_generation_match=int(entry.version),
                checksum=None,
                timeout=patience(),
            )

    def write(self, key: str, file: IO[bytes], size: int, *, exclusive: bool) -> None:
        with self._translating(key, exclusive=exclusive):
            self._bucket.blob(key, chunk_size=_UPLOAD_PART).upload_from_file(
                file, size=size, if_generation_match=0 if exclusive else None, retry=DEFAULT_RETRY
            )

    def delete(self, key: str) -> None:
        with self._translating(key):
            self._bucket.blob(key).delete(retry=DEFAULT_RETRY)

    @contextmanager
    def _translating(self, key: str, *, exclusive: bool = False) -> Iterator[None]:
        url = self._root + key
        try:
            yield
        except GoogleAPIError as error:
            cause = getattr(error, "cause", None) or getattr(error, "message", error)
            raise failure(url, getattr(error, "code", None), cause, exclusive=exclusive) from error
        except RefreshError as error:
            raise failure(url, 401, error.args[0]) from error
        except _OTHER_ERRORS as error:
            raise failure(url, None, error) from error


def _entry(blob: Any) -> Entry:
    return Entry(blob.name, blob.size, str(blob.generation), blob.content_encoding == "gzip")
