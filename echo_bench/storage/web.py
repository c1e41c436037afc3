"""A web server's files, to read data from. Folders are found by the links on their index pages."""

import builtins
import errno
import re
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import IO, NoReturn
from urllib.parse import quote, unquote, urljoin, urlsplit

import urllib3
from bs4 import BeautifulSoup
from urllib3.response import BaseHTTPResponse

from echo_bench.errors import InputError
from echo_bench.storage.client import CONNECTIONS, Entry, failure, patience
from echo_bench.storage.files import in_parallel, is_stray

REACH = "Check the address."

_ATTEMPTS = 10
_RETRIES = urllib3.Retry(
    total=_ATTEMPTS - 1,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=0.04,
    respect_retry_after_header=False,
)
_MOST_DEPTH = 16
_INDEX = re.compile(r"(?i)index of|directory listing|parent directory")
# A server without index pages may still hold the files of MNIST or a successor.
_USUAL_NAMES = [
    f"{split}-{kind}-ubyte{suffix}"
    for split in ("train", "t10k")
    for kind in ("images-idx3", "labels-idx1")
    for suffix in ("", ".gz")
]


class Web:
    """A `Client` that only reads. It asks for bytes as they are stored, never packed on the way."""

    has_credentials = False

    def __init__(self, scheme: str, host: str) -> None:
        self._root = f"{scheme}://{host}/"
        proxy = urllib.request.getproxies().get(scheme)
        local = urlsplit(self._root).hostname in ("localhost", "127.0.0.1", "::1")
        self._pool = (
            urllib3.ProxyManager(proxy, maxsize=CONNECTIONS)
            if proxy and not (local or urllib.request.proxy_bypass(host))
            else urllib3.PoolManager(maxsize=CONNECTIONS)
        )
        self._ignores_ranges = False
        self._whole = lru_cache(4)(self._get_version)

    def check(self, prefix: str) -> None:
        """Any answer will do, since a server need not list its folders."""
        self._request("HEAD", prefix.removesuffix("/"), attempts=3)

    def list(self, prefix: str, *, deep: bool = True, limit: int | None = None) -> Iterator[Entry]:
        if (keys := self._links(prefix)) is None:
            usual = (prefix + name for name in _USUAL_NAMES)
            keys = [key for key in usual if self._request("HEAD", key).status < 400]
        return self._entries(keys[:limit], deep and not limit)

    def stat(self, key: str) -> Entry:
        response = self._request("HEAD", key)
        if response.status in (405, 501):
            response = self._request("GET", key, Range="bytes=0-0")
        page = "html" in response.headers.get("Content-Type", "")
        if response.status >= 400 or (page and not key.endswith((".html", ".htm"))):
            raise failure(self._root + key, response.status if response.status >= 400 else 404, "")
        size = _size(response)
        return Entry(key, len(self.read(key)) if size is None else size, _version(response))

    def read(self, key: str) -> bytes:
        return self._get(key).data

    def read_part(self, entry: Entry, start: int, stop: int) -> bytes:
        if stop - start == entry.size:
            return self._get_version(entry).data
        if self._ignores_ranges:
            return self._whole(entry).data[start:stop]
        response = self._get_version(entry, Range=f"bytes={start}-{stop - 1}")
        if response.status != 206:
            self._ignores_ranges = True
            return response.data[start:stop]
        if len(response.data) != stop - start:
            raise failure(self._root + entry.key, None, "The server sent another range")
        return response.data

    def reads_parts(self, entry: Entry) -> bool:
        return self._request("GET", entry.key, Range="bytes=0-0").status == 206

    def write(self, key: str, file: IO[bytes], size: int, *, exclusive: bool) -> NoReturn:
        self.delete(key)

    def delete(self, key: str) -> NoReturn:
        raise OSError(errno.EROFS, "A web server's files can only be read", self._root + key)

    def _entries(self, keys: Sequence[str], deep: bool) -> Iterator[Entry]:
        """What an index page links to must be there. Without it, the data would be a part."""
        for entry in in_parallel(self._linked, keys):
            if not (deep and entry.key.endswith("/")):
                yield entry
            elif (below := self._links(entry.key)) is None or entry.key.count("/") > _MOST_DEPTH:
                raise self._withheld(entry.key)
            else:
                yield from self._entries(below, deep)

    def _linked(self, key: str) -> Entry:
        if key.endswith("/"):
            return Entry(key)
        with suppress(FileNotFoundError, PermissionError):
            return self.stat(key)
        # A link to a folder may lack its slash.
        if self._links(f"{key}/"):
            return Entry(f"{key}/")
        raise self._withheld(key)

    def _withheld(self, key: str) -> InputError:
        return InputError(
            f"{self._root}{key} is on its folder's index page, but the server answers with an "
            "error or another page, such as one to log in. Open it to all, or copy the data."
        )

    def _links(self, prefix: str) -> builtins.list[str] | None:
        """None if the answer is no index page of this folder."""
        response = self._request("GET", prefix)
        if response.status >= 400 or "html" not in response.headers.get("Content-Type", "html"):
            return None
        page = BeautifulSoup(response.data.decode(errors="replace"), "html.parser")
        folder = self._root + quote(prefix)
        links = (urlsplit(urljoin(folder, str(x["href"]))) for x in page.select("a[href]"))
        own = (x for x in links if x.netloc == urlsplit(folder).netloc and not x.query)
        keys = {unquote(link.path)[1:] for link in own}
        names = (key.removeprefix(prefix) for key in keys if key.startswith(prefix))
        found = sorted(prefix + x for x in names if x and "/" not in x[:-1] and not is_stray(x))
        # An empty folder's page has a title that says so, as a page to log in has not.
        return found if found or _INDEX.search(page.get_text()) else None

    def _get_version(self, entry: Entry, **headers: str) -> BaseHTTPResponse:
        """Fails if the file is no longer the one that `entry` describes."""
        response = self._get(entry.key, **headers)
        size = _size(response) if response.status == 206 else len(response.data)
        version = _version(response)
        if size not in (None, entry.size) or (version and entry.version not in ("", version)):
            raise failure(self._root + entry.key, 412, "")
        return response

    def _get(self, key: str, **headers: str) -> BaseHTTPResponse:
        if (response := self._request("GET", key, _ATTEMPTS, **headers)).status >= 400:
            raise failure(self._root + key, response.status, response.reason)
        return response

    def _request(
        self, method: str, key: str, attempts: int = _ATTEMPTS, **headers: str
    ) -> BaseHTTPResponse:
        """Asks again after a dropped connection, a cut-off answer, a stall or a passing error."""
        url, seconds = self._root + quote(key), patience()
        more = attempts - 1
        retries = _RETRIES.new(connect=more, read=more, status=more, backoff_max=seconds / 5)
        headers["Accept-Encoding"] = "identity"
        try:
            return self._pool.request(
                method, url, headers=headers, timeout=seconds, retries=retries, decode_content=False
            )
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            raise failure(url, None, f"Gave up after {attempts} attempts: {cause}") from error


def _size(response: BaseHTTPResponse) -> int | None:
    name = "Content-Range" if response.status == 206 else "Content-Length"
    text = response.headers.get(name, "").rpartition("/")[2]
    return int(text) if text.isdigit() else None


def _version(response: BaseHTTPResponse) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified", "")
