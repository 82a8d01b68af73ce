"""What may import what, and when."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = ("dosekit", "fracsim", "pkpd", "bcg", "mcrpc")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def imports(folder):
    """The top-level name of every module that the files import, anywhere in them, and one file that does."""
    found = {}
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            names = []
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names = [node.module]
            elif isinstance(node, ast.Call) and re.search(
                r"\b(require|import_module)$", ast.unparse(node.func)
            ):
                names = [arg.value for arg in node.args[:1] if isinstance(arg, ast.Constant)]
            found |= {name.partition(".")[0]: path.relative_to(ROOT) for name in names}
    return found


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_imports_dosekit_and_no_other(package):
    forbidden = {*PACKAGES, "tests", "bench"} - {package, "dosekit"}
    assert {name: path for name, path in imports(package).items() if name in forbidden} == {}
    assert (ROOT / package / "py.typed").exists()


def test_every_import_is_declared_and_every_dependency_is_used():
    def names(*requirements):
        return {re.match(r"[\w-]+", line)[0].lower() for lines in requirements for line in lines}

    def needed(*folders):
        modules = {name for folder in folders for name in imports(folder)}
        modules -= {*sys.stdlib_module_names, *PACKAGES, "tests", "bench", "docs"}
        return {owners.get(name, [name])[0].lower().replace("_", "-") for name in modules}

    owners = metadata.packages_distributions()
    extras = PROJECT["optional-dependencies"]
    core = names(PROJECT["dependencies"])
    optional = names(*(extras[name] for name in ("rl", "ml", "parquet", "dask", "torch")))
    assert needed(*PACKAGES) - core - optional == {
        "stable-baselines3"
    }  # the user's own, if they train with it
    assert core - needed(*PACKAGES) == {"cffi"}  # the C modules load it
    assert needed("tests") - core - optional - names(extras["test"]) <= {
        "distributed",
        "stable-baselines3",
        "sedation",
    }


@pytest.mark.subprocess
def test_importing_the_packages_loads_no_plotting_or_training_library():
    heavy = {"plotly", "matplotlib", "jinja2", "rich", "typer", "jax", "optax", "torch", "stable_baselines3"}
    heavy |= {"sklearn", "numba", "scipy", "dask", "distributed", "openpyxl"}
    modules = "dosekit.ode, dosekit.rl, dosekit.tables, fracsim, fracsim.dosing, pkpd, pkpd.drugx, bcg, mcrpc"
    assert run(f"import sys, {modules}; print(*{heavy} & set(sys.modules))").split() == []


@pytest.mark.subprocess
def test_a_missing_extra_says_how_to_install_it(tmp_path):
    calls = {
        "mcrpc.RiskModel()": '".[ml]"',
        "bcg.fit(bcg.synthetic_cohort(30), 'three-step')": '".[ml]"',
        "rl.train('fracsim:MemoryDosing-v0')": '".[rl]"',
        "rl.sb3_env('fracsim:MemoryDosing-v0')": "stable-baselines3",
        f"tables.write_table({{'x': [1]}}, r'{tmp_path}/t.parquet')": '".[parquet]"',
    }
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["sklearn", "jax", "optax", "pyarrow", "dask", "stable_baselines3"]))
import bcg, mcrpc
from dosekit import errors, rl, tables
for call in {list(calls)}:
    try:
        eval(call)
    except errors.MissingExtraError as error:
        print(str(error).partition("pip install ")[2])
"""
    assert run(code).splitlines() == list(calls.values())
