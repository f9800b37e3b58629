"""No network, no room on the disk, and files that have changed."""

import shutil

import pytest
from forking import forked
from helpers import command

import headwise
from headwise import InputError

FULL = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
OFFLINE = """
import socket
def refuse(*args, **kwargs):
    raise OSError("Network is unreachable")
socket.socket.connect = socket.getaddrinfo = refuse
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["kept.csv", "kept.xlsx", "kept.parquet", "kept.npy"])
def test_a_full_disk_keeps_the_earlier_file(model_folder, tickets, tmp_path, name):
    (out := tmp_path / name).write_text("earlier")
    job = "embed" if name.endswith(".npy") else "predict"
    result = forked([job, model_folder, tickets, "--out", out, "--overwrite"], prelude=FULL)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert f"Cannot write {out}" in result.stderr and contents(tmp_path) == {out: b"earlier"}


def test_a_full_disk_keeps_the_earlier_model(model_folder, base, tickets, tmp_path):
    before = contents(out := shutil.copytree(model_folder, tmp_path / "model"))
    args = ["train", tickets, "--base", base, "--out", out, "--effort=quick", "--no-report"]
    result = forked([*args, "--overwrite"], prelude=FULL)
    assert result.returncode == 1 and f"Cannot write {out}" in result.stderr
    assert contents(out) == before and "Traceback" not in result.stderr
    assert command(*args, "--resume").returncode == 0


@pytest.mark.parametrize("kind", ["model_folder", "shrunk_folder"])
def test_any_changed_file_is_named(kind, request, tmp_path):
    folder = shutil.copytree(request.getfixturevalue(kind), tmp_path / "model")
    for path, content in contents(next(folder.glob("classifier-*"))).items():
        for damaged in (
            content[: len(content) // 2],
            content[:-3] + bytes([content[-3] ^ 1]) + content[-2:],
        ):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=path.parent.name):
                headwise.load(folder)
        path.write_bytes(content.replace(b"\n", b"\r\n") if path.suffix == ".json" else content)
    assert headwise.load(folder).predict("my parcel is late")


@pytest.mark.hub
def test_without_a_network_only_a_missing_base_fails(model_folder, tickets, tmp_path):
    headwise.load("english")
    for args in (["predict", model_folder], ["embed", "english", "--json"]):
        assert forked([*args, "--input", "late"], prelude=OFFLINE).returncode == 0
    args = ["train", tickets, "--base", "nobody/nothing", "--out", tmp_path / "model"]
    result = forked(args, prelude=OFFLINE)
    assert result.returncode == 2 and "HF_ENDPOINT" in result.stderr and not contents(tmp_path)
