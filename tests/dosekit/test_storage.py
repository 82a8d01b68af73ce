import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dosekit._app import storage
from dosekit._app.storage import StorageError
from dosekit.errors import InputError

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize("compress", [True, False])
def test_npz_round_trip_at_exactly_the_path_given(tmp_path, compress):
    path = tmp_path / "policy.bin"
    storage.save_npz(
        path,
        "policy",
        {"w": np.eye(2), "file": ["a", "é"]},
        data={"gain": np.float32(0.5)},
        compress=compress,
    )
    saved = storage.load_npz(path, "policy", version=3, required=["w", "gain"])
    assert (saved.version, saved.data, saved.arrays["file"].tolist()) == (1, {"gain": 0.5}, ["a", "é"])
    np.testing.assert_array_equal(np.load(path)["w"], np.eye(2))
    assert os.listdir(tmp_path) == ["policy.bin"]


def test_version_1_files_still_open():
    assert storage.load_npz(SAVED / "v1.npz", "example").arrays["w"].tolist() == [1.5, 2.5]
    assert storage.load_json(SAVED / "v1.json", "example").data == {"w": [1.5, 2.5]}


@pytest.mark.parametrize(
    ("save", "load"), [(storage.save_npz, storage.load_npz), (storage.save_json, storage.load_json)]
)
def test_foreign_newer_incomplete_and_damaged_files_are_named(tmp_path, save, load):
    path = tmp_path / "saved"
    save(path, "policy", {"w": np.arange(50.0)}, version=2)
    with pytest.raises(StorageError, match="holds a saved policy, not a model"):
        load(path, "model", version=2)
    with pytest.raises(StorageError, match="version 2.*Upgrade"):
        load(path, "policy")
    with pytest.raises(StorageError, match="has no 'b'"):
        load(path, "policy", version=2, required=["b"])
    content = path.read_bytes()
    for size in range(0, len(content) - 1, 23):
        path.write_bytes(content[:size])
        with pytest.raises(StorageError, match="damaged"):
            load(path, "policy", version=2)


def test_a_changed_byte_never_gives_other_arrays(tmp_path):
    path = tmp_path / "saved.npz"
    storage.save_npz(path, "policy", {"w": np.arange(20.0)})
    content = path.read_bytes()
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x41]) + content[at + 1 :])
        try:
            saved = storage.load_npz(path, "policy", required=["w"])
        except StorageError:
            continue
        np.testing.assert_array_equal(saved.arrays["w"], np.arange(20.0))


def test_pickles_are_neither_written_nor_read(tmp_path):
    objects = np.array([{}], dtype=object)
    with pytest.raises(ValueError, match="pickle"):
        storage.save_npz(tmp_path / "a.npz", "policy", {"w": objects})
    assert not os.listdir(tmp_path)
    np.savez(tmp_path / "a.npz", extra=objects, **np.load(SAVED / "v1.npz"))
    with pytest.raises(StorageError):
        storage.load_npz(tmp_path / "a.npz", "example")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL")
def test_a_killed_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("earlier")
    code = (
        "import os, sys; from dosekit._app.storage import atomic\n"
        "with atomic(sys.argv[1]) as t: t.write_text('half'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -signal.SIGKILL
    assert path.read_text() == "earlier"


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows locks a file that is open")
def test_a_file_that_is_open_elsewhere_is_named_and_kept(tmp_path):
    path = tmp_path / "open.csv"
    path.write_text("old")
    with path.open(), pytest.raises(InputError, match="open.csv.*close it"):
        storage.write_text(path, "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has other links and permissions")
def test_a_link_and_permissions_survive_a_write(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(mode=0o600)
    link.symlink_to(real)
    storage.write_text(link, "new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_unwritable_paths_are_named(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        storage.write_text(tmp_path, "")
    with pytest.raises(InputError, match="does not exist"):
        storage.write_text(tmp_path / "no" / "file", "")
