import os

import pytest

from gpuboost.device import has_gpu

os.environ.update(
    OMP_WAIT_POLICY="passive",  # for XGBoost: its spinning threads stall on the few cores that tests share
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="true",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    AIRFLOW__USAGE_DATA_COLLECTION__ENABLED="false",
)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the long trials")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU and CuPy")
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("a long trial; pass --slow")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
