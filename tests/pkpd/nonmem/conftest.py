import textwrap

import pytest

import pkpd


@pytest.fixture
def read(tmp_path):
    """Reads a control stream with its data, and with other files by their endings, as in ext="..."."""

    def run(stream, data=None, **files):
        (tmp_path / "run1.ctl").write_text(textwrap.dedent(stream).lstrip("\n"), encoding="utf-8")
        if data is not None:
            (tmp_path / "data.csv").write_text(textwrap.dedent(data).lstrip("\n"), encoding="utf-8")
        for ending, text in files.items():
            (tmp_path / f"run1.{ending}").write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return pkpd.read_nonmem(tmp_path / "run1.ctl")

    return run
