import logging

import pytest
from dask_clusters import quick_cluster, resize
from distributed import Client


@pytest.fixture(scope="session")
def shared_cluster():
    with quick_cluster(n_workers=0) as cluster:
        yield cluster


@pytest.fixture
def client(shared_cluster):
    """The default client, for one test, of two or more worker processes with a thread each."""
    with Client(shared_cluster) as client:
        resize(client, max(2, min(3, len(shared_cluster.workers))))
        yield client


@pytest.fixture
def notices():
    """What gpuboost logs. A quiet cluster silences pytest's own handler."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("gpuboost").addHandler(handler)
    yield messages
    logging.getLogger("gpuboost").removeHandler(handler)
