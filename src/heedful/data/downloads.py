"""Download named data sets from pinned URLs, and verify their hashes."""

import gzip
import hashlib
import logging
import os
import zlib
from pathlib import Path

import pooch

from heedful.console import log
from heedful.errors import UserError


def get_cache_directory() -> Path:
    """Return the directory of downloads and preprocessed corpora. It is safe to delete."""
    return Path(os.environ.get("HEEDFUL_CACHE") or pooch.os_cache("heedful"))


def hash_file(path: str | Path) -> str:
    """Return the SHA-256 of a file, in hexadecimal."""
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _hash_gzip_content(path: Path) -> str:
    try:
        with gzip.open(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot decompress {path}: {error}.") from error


def fetch(name: str, url: str, sha256: str) -> Path:
    """Return the file `name`, such as `ett/ETTh1.csv`, from HEEDFUL_DATA, the cache or `url`.

    HEEDFUL_DATA may hold it compressed, as `name.gz`.
    """
    if data_directory := os.environ.get("HEEDFUL_DATA"):
        for suffix, compute_hash in (("", hash_file), (".gz", _hash_gzip_content)):
            if (path := Path(data_directory, name + suffix).expanduser().absolute()).is_file():
                if compute_hash(path) != sha256:
                    raise UserError(f"{path} is not the published file. Replace it with {url}")
                return path
    path = get_cache_directory() / name
    if not path.is_file():
        log.info(f"Downloading {url} to {path}")
    logger = pooch.get_logger()
    previous_level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        return Path(pooch.retrieve(url, sha256, path.name, path.parent))
    except (OSError, ValueError) as error:
        cause = (
            "its download is corrupt" if isinstance(error, ValueError) else "its download failed"
        )
        raise UserError(
            f"{name} is missing, and {cause}. Save {url} as {name} inside a directory, "
            "and set the environment variable HEEDFUL_DATA to that directory."
        ) from error
    finally:
        logger.setLevel(previous_level)
