import pytest

from t2igan.cluster.evaluation.collector import in_this_process


@pytest.fixture(scope="module")
def extract():
    return in_this_process()
