"""`to_python()` of every model file in a folder: `python -m bench.model_files.round_trip FOLDER`.

The source is run, and the model that it defines is compared with the one that was read: all that it declares,
and each of its results at random values of the inputs.
"""

import sys
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

import numpy as np

import pkpd
from dosekit import _compiler as compiler
from pkpd._model.declaration import Declaration
from pkpd._model.specification import Specification

POINTS = 12
TOLERANCE = 1e-9


def rewritten(model: pkpd.Model) -> pkpd.Model:
    defined: dict[str, object] = {}
    exec(model.to_python(), defined)
    return [value for value in defined.values() if isinstance(value, pkpd.Model)][-1]


def results_at(spec: Specification, point: dict[str, float]) -> dict[tuple[str, str], float]:
    values = compiler.evaluate(spec.tape, {spec.tape_input(name): x for name, x in point.items()})
    return dict(zip(spec.results, values, strict=True))


def differences(model: pkpd.Model) -> Iterator[str]:
    old, new = (each.trace().as_written() for each in (model, rewritten(model)))
    for part in fields(Declaration):
        if part.name not in ("name", "names", "categories") and getattr(old, part.name) != getattr(
            new, part.name
        ):
            yield part.name
    rng = np.random.default_rng(0)
    for k in range(POINTS):
        # Whole numbers reach the branches that test for a code.
        point = {x: rng.integers(4) if k % 2 else rng.uniform(0.1, 3) for x in sorted(old.arguments)}
        point |= {name: rng.integers(len(category.texts)) for name, category in old.categories.items()}
        point |= old.parameters
        ours, theirs = results_at(new, point), results_at(old, point)
        for (name, part), value in theirs.items():
            # The parts of the family that a row does not have are never read.
            is_read = (name, "family") not in theirs or part in ("output", "family")
            if is_read and not np.isclose(ours.get((name, part), 0), value, TOLERANCE, 1e-12, equal_nan=True):
                yield f"{part} of {name}"


def main(folder: Path) -> bool:
    verdicts = []
    for path in sorted([*folder.rglob("*.ctl"), *folder.rglob("*.R")]):
        try:
            model = pkpd.read_rxode2(path) if path.suffix == ".R" else pkpd.read_nonmem(path).model
        except pkpd.ModelFileError:
            continue
        try:
            found = list(dict.fromkeys(differences(model)))
        except Exception as error:
            found = [f"{type(error).__name__}: {error}"]
        verdicts.append(not found)
        if found:
            print(path.relative_to(folder), "DIFFERS:", ", ".join(found))
    print(f"{sum(verdicts)} of {len(verdicts)} models are the same after to_python().")
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
