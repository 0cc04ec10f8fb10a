"""As the command sets up its own process."""

import gc
import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads would spin against the other workers
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()  # or every full collection searches all modules and tests
