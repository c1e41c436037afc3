"""Amazon S3, and the stores that speak its protocol, through boto3."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import boto3
from boto3.exceptions import Boto3Error
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from urllib3.exceptions import HTTPError

from echo_bench.storage.client import CONNECTIONS, Entry, failure, patience

SIGN_IN = "Run `aws configure`, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
REACH = "Check the network. For a store other than Amazon's, set AWS_ENDPOINT_URL."

_ATTEMPTS = 10
_ONE_REQUEST = 16 << 20
_CUT_OFF = (
    exceptions.IncompleteReadError,
    exceptions.ReadTimeoutError,
    exceptions.ResponseStreamingError,
)
_BAD_CREDENTIALS = (
    exceptions.CredentialRetrievalError,
    exceptions.PartialCredentialsError,
    exceptions.ProfileNotFound,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
)


class S3:
    """A `Client`. Without credentials it can still read a public bucket."""

    def __init__(self, scheme: str, bucket: str) -> None:
        self._root, self._bucket = f"{scheme}://{bucket}/", bucket
        with self._translating(""):
            self._session = boto3.Session()
            self.has_credentials = self._session.get_credentials() is not None
            self._s3 = self._client(_ATTEMPTS)

    def check(self, prefix: str) -> None:
        with self._translating(prefix):
            self._client(attempts=2).list_objects_v2(Bucket=self._bucket, Prefix=prefix, MaxKeys=1)

    def list(self, prefix: str, *, deep: bool = True, limit: int | None = None) -> Iterator[Entry]:
        options: dict[str, Any] = {} if deep else {"Delimiter": "/"}
        options |= {"MaxKeys": limit} if limit else {}
        with self._translating(prefix):
            pages = self._s3.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, **options):
                yield from (Entry(x["Key"], x["Size"], x["ETag"]) for x in page.get("Contents", ()))
                yield from (Entry(x["Prefix"]) for x in page.get("CommonPrefixes", ()))

    def stat(self, key: str) -> Entry:
        with self._translating(key):
            found = self._s3.head_object(Bucket=self._bucket, Key=key)
        return Entry(key, found["ContentLength"], found["ETag"])

    def read(self, key: str, **options: str) -> bytes:
        attempts = _ATTEMPTS
        with self._translating(key):
            while True:
                body = self._s3.get_object(Bucket=self._bucket, Key=key, **options)["Body"]
                try:
                    return body.read()
                except _CUT_OFF:  # boto3's own retries end with the headers.
                    if not (attempts := attempts - 1):
                        raise

    def read_part(self, entry: Entry, start: int, stop: int) -> bytes:
        return self.read(entry.key, Range=f"bytes={start}-{stop - 1}", IfMatch=entry.version)

    def write(self, key: str, file: IO[bytes], size: int, *, exclusive: bool) -> None:
        with self._translating(key, exclusive=exclusive):
            if exclusive:
                self._create(key, file)
            elif size <= _ONE_REQUEST:
                self._s3.put_object(Bucket=self._bucket, Key=key, Body=file)
            else:
                self._s3.upload_fileobj(file, self._bucket, key)

    def delete(self, key: str) -> None:
        with self._translating(key):
            self._s3.delete_object(Bucket=self._bucket, Key=key)

    def _client(self, attempts: int) -> Any:
        config = Config(
            max_pool_connections=CONNECTIONS,
            connect_timeout=patience(),
            read_timeout=patience(),
            retries={"mode": "standard", "total_max_attempts": attempts},
            signature_version=None if self.has_credentials else UNSIGNED,
        )
        return self._session.client("s3", config=config)

    def _create(self, key: str, file: IO[bytes]) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            file.seek(0)
            try:
                self._s3.put_object(Bucket=self._bucket, Key=key, Body=file, IfNoneMatch="*")
                return
            except exceptions.ClientError as error:
                # Another request for the key was under way, and may yet have failed.
                if _status(error) != 409 or not attempts_left:
                    raise

    @contextmanager
    def _translating(self, key: str, *, exclusive: bool = False) -> Iterator[None]:
        url = self._root + key
        try:
            yield
        except exceptions.ClientError as error:
            details = error.response.get("Error", {})
            status = 403 if "Token" in str(details.get("Code")) else _status(error)
            cause = details.get("Message") or error
            raise failure(url, status, cause, exclusive=exclusive) from error
        except _BAD_CREDENTIALS as error:
            raise failure(url, 403, error) from error
        except (exceptions.BotoCoreError, Boto3Error, HTTPError, ValueError) as error:
            raise failure(url, None, error) from error


def _status(error: exceptions.ClientError) -> int | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
