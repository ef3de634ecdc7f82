"""Where classified values, erased values and passwords must not be, in any stored byte."""

import os
import re
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa

from tests.support.erasure import KEY, unpacked
from tests.support.services import PASSWORD
from tests.support.whole_gate.project import LINES, ORDERS
from tests.support.whole_gate.readers import hashed

#: Every value of the classified column starts so.
CLASSIFIED = "canary-"
PEOPLE = 6
SECRETS = (PASSWORD, KEY)
#: The files that may hold classified values: raw files, typed rows, and the data of tables that are no audience's.
_HOLDS_CLASSIFIED = re.compile(
    r"""data/store/restricted/\w+/(raw|replaced-logs)/.*
      | data/store/restricted/\w+/generations/(?!.*analysts|.*\.json).*
      | data/store/serving/(?!.*analysts|.*_delta_log)[^/]+/.*
      | lake/(?!.*_masked|.*/metadata/)[^/]+/[^/]+/.*""",
    re.VERBOSE,
)


def person(dataset, number):
    return f"{CLASSIFIED}{dataset}-{number}"


def _start_of_hash(value):
    return hashed(value)[:32]  # As statistics cut it.


_PEOPLE = [person(dataset, number) for dataset in (ORDERS, LINES) for number in range(PEOPLE)]
_WATCHED = [CLASSIFIED, *SECRETS, *_PEOPLE, *map(_start_of_hash, _PEOPLE)]


def _entries(folder):
    for entry in os.scandir(folder) if os.access(folder, os.F_OK) else ():
        yield from _entries(entry.path) if entry.is_dir() else [entry]


def leaks_in_text(text):
    return [secret for secret in (CLASSIFIED, *SECRETS) if secret in text]


class StoredFiles:
    """The files of the store and of the Iceberg warehouse, unpacked."""

    def __init__(self, root):
        self.root = str(root)
        #: By path, what tells the file from its other versions, and the watched values in it.
        self.files = {}
        self.databases = {}

    def close(self):
        for descriptor in self.databases.values():
            os.close(descriptor)

    def scan(self):
        """Read each file that has changed, and return every file's path and stamp."""
        earlier, self.files = self.files, {}
        for entry in (entry for top in ("data", "lake") for entry in _entries(f"{self.root}/{top}")):
            name, status = entry.path[len(self.root) + 1 :], entry.stat()
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
            is_known = name in earlier and earlier[name][0] == stamp
            self.files[name] = earlier[name] if is_known else (stamp, self._values_in(name, entry))
        return sorted((name, stamp) for name, (stamp, _) in self.files.items() if ".locks/" not in name)

    def leaks(self, erased):
        """Each file of the last scan that holds what it must not, with the value."""
        forbidden = {*SECRETS, *erased, *(_start_of_hash(each) for each in erased)}
        return [
            (name, value)
            for name, (_, values) in self.files.items()
            for value in values
            if value in forbidden or (value == CLASSIFIED and not _HOLDS_CLASSIFIED.fullmatch(name))
        ]

    def _values_in(self, name, entry):
        content = name.encode() + self._content(entry.path, entry.inode())
        # The ledger is large and always changing, so it is searched for each person only if it has any.
        is_plain = "sqlite" in name and CLASSIFIED.encode() not in content
        return [value for value in (SECRETS if is_plain else _WATCHED) if value.encode() in content]

    def _content(self, path, inode):
        if "sqlite" in path or "catalog.db" in path:
            # Closing a file of a SQLite database would drop this process's locks on it.
            if inode not in self.databases:
                self.databases[inode] = os.open(path, os.O_RDONLY)
            return os.pread(self.databases[inode], os.fstat(self.databases[inode]).st_size, 0)
        content = Path(path).read_bytes()
        try:
            return b"".join(unpacked(content))
        except (pa.ArrowException, BadZipFile):  # A killed process leaves files that are cut short.
            return content
