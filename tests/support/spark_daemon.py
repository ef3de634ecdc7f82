"""Spark's own parent of Python workers, started so that thousands of tiny tasks are quick.

A worker reads the index of every archive on its path again for each task, and compiles what it imports from one.
"""

import sys

if __name__ == "__main__":
    sys.path[:] = [each for each in sys.path if not each.endswith((".zip", ".jar"))]
    sys.path_importer_cache.clear()
    import pandas  # noqa: F401  # Imported once here, and not by each worker.
    from pyspark import daemon

    daemon.manager()
