"""Settings and fixtures for every test."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

# Libraries read these as they load, and xdist's workers and any subprocess inherit them.
os.environ["MPLBACKEND"] = "Agg"
BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Give each xdist worker one BLAS thread, so that they do not fight for the cores."""
    if config.getoption("numprocesses", default=None):
        os.environ.update(dict.fromkeys(BLAS_THREAD_VARIABLES, "1"))


@pytest.fixture(scope="session")
def reference_data():
    """The folder of published data sets. Tests that ask for it skip where there is none."""
    if not (root := os.environ.get("BAYES_BASIS_DATA")):
        pytest.skip("needs the reference data: set BAYES_BASIS_DATA")
    return Path(root)
