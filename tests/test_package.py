"""Each way to install gives the whole package, under the one name t2igan."""

import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.support import REPOSITORY

FOLDERS = {"t2igan": "t2igan", "cluster": "t2igan/cluster", "gan": "t2igan/gan", "shards": "t2igan/shards"}


def build(target, source, out):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", target, "-d", out], cwd=source, check=True)
    (file,) = out.iterdir()
    return file


def checkout(_):
    return REPOSITORY


def unpacked_sdist(folder):
    with tarfile.open(build("sdist", REPOSITORY, folder / "sdist")) as archive:
        archive.extractall(folder / "source", filter="data")
    return next((folder / "source").iterdir())


def docker_context(folder):
    (context := folder / "context").mkdir()
    for line in (REPOSITORY / ".dockerignore").read_text().splitlines():
        if line.startswith("!/") and (path := REPOSITORY / line[2:]).is_dir():
            shutil.copytree(path, context / path.name, symlinks=True)
        elif line.startswith("!/"):
            shutil.copy(path, context)
    return context


@pytest.mark.parametrize("source", [checkout, unpacked_sdist, docker_context])
def test_a_wheel_holds_every_file_and_no_other_name(source, tmp_path):
    with zipfile.ZipFile(build("wheel", source(tmp_path), tmp_path / "wheel")) as wheel:
        names = [name for name in wheel.namelist() if ".dist-info/" not in name]
    expected = [
        f"{installed}/{(parent / name).relative_to(REPOSITORY / folder)}"
        for folder, installed in FOLDERS.items()
        for parent, _, files in (REPOSITORY / folder).walk()
        for name in files
        if parent.name != "__pycache__" and not (parent / name).is_symlink()
    ]
    assert sorted(names) == sorted(expected) and "t2igan/py.typed" in names


def test_an_installed_wheel_works_beside_a_users_own_modules(tmp_path):
    with zipfile.ZipFile(build("wheel", REPOSITORY, tmp_path / "wheel")) as wheel:
        wheel.extractall(tmp_path)
    for name in "gan", "cluster", "shards":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('This file is not t2igan.')")
    program = "import sys, t2igan; print(t2igan.__file__, t2igan.load(sys.argv[1]).generate('a circle')[0].mode)"
    command = [sys.executable, "-c", program, REPOSITORY / "tests/formats/1/msgan"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == f"{tmp_path}/t2igan/__init__.py RGB\n"
