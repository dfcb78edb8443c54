import os
import shutil
import tempfile

import hypothesis
import pytest
from huggingface_hub import constants

from t2igan.demo import shapes
from t2igan.shards import remote
from t2igan.shards.prepare import prepare
from t2igan.shards.storage import locate
from tests import support

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("quick")


def pytest_configure(config):
    """The tests keep the user's downloaded weights, but have a cache of their own, and no cluster or cloud."""
    os.environ["HF_HOME"] = constants.HF_HOME
    os.environ["XDG_CACHE_HOME"] = cache = tempfile.mkdtemp(prefix="t2igan-test-cache-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", GLOO_SOCKET_IFNAME=support.LOOPBACK)
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    for name in "RAY_ADDRESS", "T2IGAN_TARGETS", "T2IGAN_METRICS_HOST", "T2IGAN_METRICS_PORT", "T2IGAN_TOKEN":
        os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def _own_storage_settings():
    """Training raises the patience of the whole process, and a login is remembered there."""
    for name in remote.environment():
        del os.environ[name]


@pytest.fixture(scope="session")
def real_data():
    support.require(support.REAL_DATA.is_dir(), "needs the real data sets in T2IGAN_TEST_DATA (docs/architecture.md)")
    return support.REAL_DATA


@pytest.fixture(scope="session")
def real_shards(real_data, tmp_path_factory):
    """A function from a sample's name and a size to its shards."""
    folder = tmp_path_factory.mktemp("real")

    def shards_of(name, size):
        if not (root := folder / f"{name}-{size}").exists():
            prepare(real_data / name, locate(root), size)
        return root

    return shards_of


@pytest.fixture(scope="session")
def shape_source(tmp_path_factory):
    shapes.write_source(folder := tmp_path_factory.mktemp("shapes"), 120)
    return folder


@pytest.fixture(scope="session")
def shape_shards(shape_source, tmp_path_factory):
    prepare(shape_source, locate(folder := tmp_path_factory.mktemp("shards")), 32)
    return folder


@pytest.fixture(scope="session")
def ranks():
    """This process as the only worker: on the GPU under `-m gpu`, else on the CPU."""
    import torch

    from t2igan.cluster.trainer.ranks import Ranks

    device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    return Ranks.join(device, store=torch.distributed.HashStore(), rank=0, world_size=1)


@pytest.fixture(scope="session")
def trained(ranks, shape_shards, tmp_path_factory):
    """A finished run of a tiny MS-GAN, with snapshots of steps 3 and 6 and no scores. Copy it before changing it."""
    return support.train_here(ranks, tmp_path_factory.mktemp("trained") / "run", shape_shards)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The address of a bucket on a real S3 server on loopback."""
    with support.s3_server(tmp_path_factory.mktemp("s3")) as bucket:
        yield bucket


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = support.program("chromium")
    with sync_playwright() as playwright:
        # No host but loopback resolves, so neither a page nor the browser itself can reach out.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[rules, "--disable-background-networking"])


@pytest.fixture
def page(browser):
    page, troubles = browser.new_context().new_page(), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("dialog", lambda dialog: troubles.append(dialog) or dialog.dismiss())
    page.on("request", lambda r: r.url.startswith(("file:", "data:", "http://127.0.0.1")) or troubles.append(r.url))
    yield page
    assert not troubles and not page.locator("#injected").count()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.context.close()


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and returns its exit code, stdout and stderr."""
    from t2igan.cli.app import main

    def run(*arguments):
        capsys.readouterr()
        code = 0
        try:
            main(list(map(str, arguments)))
        except SystemExit as exit:
            code = exit.code
        out, err = capsys.readouterr()
        return support.Outcome(1, out, f"{err}{code}\n") if isinstance(code, str) else support.Outcome(code, out, err)

    return run
