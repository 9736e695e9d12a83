"""Apache Kafka's own jars, fetched once from Maven and checked against pinned digests before every run."""

import hashlib
import logging
import shutil
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from platformdirs import user_cache_path

from features.contract.errors import UserError

VERSION = "4.3.1"
# log4j's SLF4J binding would drag kafka-clients down to an older version.
COORDINATES = f"org.apache.kafka:kafka_2.13:{VERSION}+org.slf4j:slf4j-simple:1.7.36"


def kafka_jars(on_download: Callable[[], None] = lambda: None) -> list[Path]:
    folder = user_cache_path("tutorloop") / f"kafka-{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    listing = files(__package__).joinpath("kafka_jars.sha256").read_text().splitlines()
    digests = {folder / name: digest for digest, name in map(str.split, listing)}
    with FileLock(folder / "lock"):
        if _unsound(digests):
            on_download()
            _download(folder)
        if unsound := _unsound(digests):
            raise UserError(
                f"the downloaded {unsound.name} is missing or fails its pinned SHA-256, so it will not be run; "
                "delete it from ~/.m2/repository and try again"
            )
    return list(digests)


def _unsound(digests: dict[Path, str]) -> Path | None:
    wrong = (jar for jar, digest in digests.items() if not jar.exists() or _sha256(jar) != digest)
    return next(wrong, None)


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _download(folder: Path) -> None:
    import jgo

    logging.getLogger("jgo").setLevel(logging.CRITICAL)
    with TemporaryDirectory() as scratch:
        try:
            jars = jgo.build(COORDINATES, cache_dir=Path(scratch)).all_jars
        except Exception as error:  # jgo has no error class of its own
            raise UserError(
                f"could not download Apache Kafka {VERSION} from Maven Central ({str(error)[:200]}). "
                "Check the connection and try again, or set TUTORLOOP_BROKER to a broker of your own"
            ) from None
        for jar in jars:
            shutil.copyfile(jar, folder / jar.name)
