"""$SUBROUTINES and $MODEL: which compartments there are, and which routine moves amounts among them."""

import keyword
import re
from dataclasses import dataclass, field

from pkpd._formats.nonmem.stream import ControlRecord, ControlStream, Option, in_full, unquoted
from pkpd._model.declaration import clocks_of

MAX_COMPARTMENTS = 999
"""NONMEM's own limit."""

LINEAR = (5, 7)
DIFFERENTIAL = (6, 8, 9, 13, 14, 15, 16, 17, 18)
_NAMED = {
    1: ("central",),
    2: ("depot", "central"),
    3: ("central", "peripheral"),
    4: ("depot", "central", "peripheral"),
    10: ("central",),
    11: ("central", "peripheral1", "peripheral2"),
    12: ("depot", "central", "peripheral1", "peripheral2"),
}
_TRANSLATORS = {1: (1, 2), 2: (1, 2), 3: (1, 3, 4, 5, 6), 4: (1, 3, 4, 5, 6), 11: (1, 4, 6), 12: (1, 4, 6)}

_OF_THE_SOLVER = r"(SS)?A?TOLC?\d*|DP|SP|DOUBLE|SINGLE|SUBROUTINES|OTHER|\d+"
_OF_THE_OBJECTIVE = ("CONTR", "CCONTR", "CRIT", "PRIOR", "CONPAR", "USMETA", "SPTWO")

_ATTRIBUTES = ("INITIALOFF", "NOOFF", "NODOSE", "EQUILIBRIUM", "EXCLUDE", "DEFOBSERVATION", "DEFDOSE")
_COUNTS = ("NCOMPARTMENTS", "NCOMPS", "NCM")
_IGNORED_COUNTS = ("NPARAMETERS", "NPARAMS")


@dataclass
class Structure:
    """Compartments are numbered from 1."""

    advan: int = 1
    trans: int = 1
    line: int = 0
    labels: list[str] = field(default_factory=list)
    """In upper case, as code may use them for subscripts."""
    attributes: list[set[str]] = field(default_factory=list)
    own_objective: Option | None = None
    """An option that names a routine in Fortran which changes the objective."""

    @classmethod
    def of(cls, stream: ControlStream) -> "Structure":
        structure = cls()
        for record in stream.named("SUBROUTINES"):
            structure._read_routines(record)
        if stream.first("PRED"):
            return structure
        record = stream.needed("SUBROUTINES")
        if structure.trans not in _TRANSLATORS.get(structure.advan, (1,)):
            raise record.error(f"ADVAN{structure.advan} has no TRANS{structure.trans}.")
        if structure.advan in _NAMED:
            structure.labels = [name.upper() for name in _NAMED[structure.advan]]
            structure.attributes = [set() for _ in structure.labels]
        elif structure.advan in (*LINEAR, *DIFFERENTIAL):
            stream.needed("MODEL")
            structure._read_model(stream.named("MODEL"))
        else:
            raise record.error(f"NONMEM has no ADVAN{structure.advan}.")
        return structure

    @property
    def count(self) -> int:
        """Without the output compartment."""
        return len(self.labels)

    @property
    def names(self) -> list[str]:
        """Distinct names in lower case that Python takes, and then that of the output compartment."""
        names: list[str] = []
        for number, label in enumerate((*self.labels, "OUTPUT"), 1):
            name = re.sub(r"[^a-z0-9]", "_", label.lower())
            is_taken = name in (*names, *clocks_of(()), "np", "pkpd", "exited") or keyword.iskeyword(name)
            is_reserved = re.match(
                r"(tad|last_dose|first_dose_at|doses_so_far|previous)_|(comp|random|z)\d", name
            )
            names.append(name if name[:1].isalpha() and not is_taken and not is_reserved else f"comp{number}")
        return names

    @property
    def default_dose(self) -> int:
        open_to_doses = [k for k, own in enumerate(self.attributes, 1) if "NODOSE" not in own] or [1]
        depots = [k for k in open_to_doses if self.labels[k - 1] == "DEPOT"]
        return (self.having("DEFDOSE") or depots or open_to_doses)[0]

    @property
    def default_observation(self) -> int:
        return (self.having("DEFOBSERVATION") or [self.central or 1])[0]

    @property
    def central(self) -> int | None:
        return self.labels.index("CENTRAL") + 1 if "CENTRAL" in self.labels else None

    def having(self, attribute: str) -> list[int]:
        return [k for k, own in enumerate(self.attributes, 1) if attribute in own]

    def _read_routines(self, record: ControlRecord) -> None:
        self.line = record.line
        for option in record.options(("SUBROUTINES",), valued=("ADVAN", "TRANS")):
            if found := re.fullmatch(r"(ADVAN|TRANS)\1?(\d{1,3})", option.key + option.bare.upper()):
                setattr(self, found[1].lower(), int(found[2]))
            elif option.key in _OF_THE_OBJECTIVE:
                self.own_objective = option
            elif not re.fullmatch(_OF_THE_SOLVER, option.key) and not re.fullmatch(r"SS\d*", option.key):
                construct = f"The routine {option.key or option.value!s:.40} in $SUBROUTINES"
                raise record.source.unsupported(option.line, construct)

    def _read_model(self, records: list[ControlRecord]) -> None:
        stated = 0
        for record in records:
            # COMP may stand alone, or ahead of a name, so its equals sign is left for the next option.
            options = list(
                record.options(("COMPARTMENT",), (*_COUNTS, *_IGNORED_COUNTS, "NEQUILIBRIUM", "I_SS"))
            )
            for before, option in zip((None, *options), options, strict=False):
                if option.key == "COMPARTMENT":
                    self._add(record, option)
                elif option.key in _COUNTS:
                    stated = record.whole(option, 1, MAX_COMPARTMENTS)
                elif option.key in ("NEQUILIBRIUM", "I_SS") and option.bare == "0":
                    continue
                elif before and before.key == "COMPARTMENT" and before.value is option.value is None:
                    self.labels[-1] = unquoted(option.key)
                elif option.key not in _IGNORED_COUNTS:
                    raise record.source.unsupported(
                        option.line, f"{option.key or option.value!s:.40} in $MODEL"
                    )
        if stated and stated < self.count:
            raise records[0].error(f"NCOMPARTMENTS is {stated}, but $MODEL lists {self.count}.")
        while self.count < stated:
            self._add(records[0], Option("COMPARTMENT", None, 0))
        if not self.count:
            raise records[0].error("$MODEL has no compartment.")

    def _add(self, record: ControlRecord, option: Option) -> None:
        value = (option.value or "").upper()
        words = re.findall(r"""'[^']*'|"[^"]*"|[^\s,()]+""", value)
        if re.fullmatch(r"COMP\w*=.*", value):  # COMP= COMP= has no names
            self._add(record, option._replace(value=None))
            words = re.findall(r"[^\s,()]+", value.partition("=")[2])
        attributes = {in_full(word, _ATTRIBUTES, shortest=4) for word in words}.intersection(_ATTRIBUTES)
        others = [word for word in words if in_full(word, _ATTRIBUTES, shortest=4) not in attributes]
        if len(others) > 1:
            raise record.error(f"{others[1]!r:.40} is no attribute of a compartment.", option.line)
        if "EQUILIBRIUM" in attributes:
            raise record.source.unsupported(option.line, "An EQUILIBRIUM compartment")
        if self.count == MAX_COMPARTMENTS:
            raise record.error(f"$MODEL has more than {MAX_COMPARTMENTS} compartments.")
        self.labels.append(unquoted(others[0]) if others else f"COMP{self.count + 1}")
        self.attributes.append(attributes)
