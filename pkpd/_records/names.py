"""The names that record columns go by.

A header is compared by its key: upper case, without spaces, punctuation or a unit. Where a column has several
names, they are in order of precedence.
"""

import functools
import re
import unicodedata
from typing import NamedTuple

from pkpd._records import units

STANDARD = ("ID", "TIME", "EVID", "AMT", "CMT", "RATE", "II", "ADDL", "SS", "DV", "MDV", "DVID", "CENS")

WRITTEN = "WRITTEN_"
"""Ahead of a standard name: that column as a control stream's data have it, where the table needs another."""

DOSE_LEVELS = ("DOSE", "DOSEAMT", "DOSEAMOUNT", "DOSAGE", "DOSEA", "EXDOSE", "DOS")
"""These hold each dose in some tables, and in others the patient's dose on every row."""

SYNONYMS = {
    "ID": (
        *("USUBJID", "USUBJIDN", "SUBJID", "SUBJIDN", "SUBJECTID", "SUBJECT", "SUBJ", "SUBJECTNO"),
        *("PATIENTID", "PATIENT", "PATIENTNO", "PATID", "PATNO", "PTID", "PTNO", "PID", "SID", "NMID", "MRN"),
        *("SUBJECTNUMBER", "SUBJNO", "SUBJNUM", "SUBID", "PATIENTNUMBER", "PERSONID", "CASEID"),
        *("PARTICIPANTID", "PARTICIPANT", "INDIVIDUAL", "VOLUNTEER", "ANIMALID", "ANIMAL", "MOUSE"),
    ),
    "TIME": ("AFRLT", "TAFD", "ATAFD", "DATETIME"),
    "EVID": ("EVENTID",),
    "AMT": ("AMOUNT", *DOSE_LEVELS),
    "CMT": ("COMPARTMENT",),
    "RATE": ("INFUSIONRATE", "INFRATE", "RATEINF", "DOSERATE", "RINF", "RATEOFINFUSION", "IVRATE"),
    "II": ("INTERDOSEINTERVAL",),
    "ADDL": ("ADDITIONALDOSES",),
    "SS": ("STEADYSTATE",),
    "DV": ("OUT", "Y", "OBS", "OBSERVATION", "CONC", "CONCENTRATION", "AVAL", "LIDV"),
    "MDV": ("IGNOREDOBSERVATION",),
    "DVID": ("DVIDN", "YTYPE", "OBSID", "OBSERVATIONID", "OUTEQ"),
    "CENS": ("CENSORING",),
}
"""What a standard column is called in a table that lacks its standard name."""

VAGUE_IDS = re.compile(
    r"L1|PT|PAT|IND(IV)?|NAME|RAT|DOG|MONKEY|(RECORD|STUDY|RAT|DOG|MOUSE|INDIV(IDUAL)?)ID"
    r"|(PATIENT|PAT|SUBJECT|SUBJ|ANIMAL|ID)(CODE|NAME|NO|NR|NUM|NUMBER)"
)
"""These tell patients apart in some tables. PT is also the prothrombin time."""
BODY_SIZES = ("WT", "WEIGHT", "BW", "BWT", "WGT", "BODYWEIGHT", "WTBL", "BSA", "BSABL")

VAGUE_LENGTHS = ("DUR", "DURATION")
"""These could also be the duration of an illness or of a treatment."""
INFUSION_LENGTHS = (
    *("TINF", "TINFUSION", "TIMEINF", "INFT", "INFTIME", "INFUSIONTIME", "INFDUR", "INFDURATION", "DURINF"),
    *("INFUSIONDUR", "INFUSIONDURATION", "INFLENGTH", "INFUSIONLENGTH", "DURATIONOFINFUSION"),
    *("LENGTHOFINFUSION", "DOSEDUR", "DOSEDURATION", "ADOSEDUR", "EXDUR", "DOSDUR", "DOSELENGTH"),
    *("INFTM", "INFTIM", "TIMINF", "DURINFUSION", "DURATIONOFDOSE", "INJECTIONDURATION", *VAGUE_LENGTHS),
)
ABOUT_INFUSIONS = re.compile(
    r".*INFUS.*|T?INF(D|DUR|LEN|PERIOD|RT|END|STOP|H|HRS?|HOURS|MINS?)?\d?|IV(DUR|TIME).*|(END|STOP)TIME"
    r"|T(END|STOP)"
)
"""Other names that say that a dose takes time, without saying how to read them."""
VAGUE_INFUSIONS = re.compile(r".*DUR.*|RATE\d|ROI|TIV|RUNTIME|PERFUSION.*")
"""These say so only where the dose rows alone have a value."""
ABOUT_DOSES = re.compile(r"(DOSE|AMT|AMOUNT).*|.*DOSE")
OTHER_AMOUNTS = re.compile(r"(AMT|AMOUNT)(\d+|IV|PO|SC|ORAL|INF|BOLUS)")
VAGUE_AMOUNTS = re.compile(r"DOSE(\d+|IV|PO|SC|ORAL)?|BOLUS|LOADINGDOSE")
"""These are doses only on rows that would otherwise say nothing."""
DOSE_MODIFIERS = re.compile(r"[AT]?LAG(T|TIME|\d+)?|[FDR]\d|BIOAV(AILABILITY)?|LENGTH")
REPEATS = (
    *("TAU", "INTERVAL", "DOSINGINTERVAL", "DOSEINTERVAL", "FREQ", "FREQUENCY", "DOSFRQ", "EXDOSFRQ"),
    *("NDOSE", "NDOSES", "NBRDOSES", "NUMBEROFDOSES", "NADDL"),
)
DRUGS = ("DRUG", "COMPOUND", "EXTRT", "MEDICATION")
NUMBERED_ROUTES = ("ADM", "ADMID", "ADMINISTRATIONID", "INPUT")
ROUTES = (*NUMBERED_ROUTES, "ROUTE", "ROUTEN", "ROUT", "EXROUTE", "ADMINISTRATION", "ROUTEOFADMINISTRATION")

ENDPOINTS = (
    *SYNONYMS["DVID"],
    *("ENDPOINT", "ANALYTE", "PARAMCD", "PARAM", "PARAMN", "PCTESTCD", "PCTEST", "PCSPEC", "MATRIX"),
    *("DVTYPE", "DVTYP", "OBSTYPE", "DVNAME", "ENDPT", "ANALYTEN", "ANALYTEID", "ANALYTENAME"),
    *("LBTESTCD", "LBTEST", "SPECIMEN", "OBSCMT", "CMTN", "CMTNAME"),
)
VAGUE_ENDPOINTS = (
    *("TYPE", "FLAG", "DVFLAG", "NAME", "OUTPUT", "OUTCOME", "VARIABLE", "MEASUREMENT", "TEST", "ASSAY"),
    *("BIOMARKER", "METABOLITE", "SAMPLETYPE", "TISSUE", "COMP", *DRUGS),
)
"""These tell endpoints apart in some tables, and in others say something else."""
OTHER_MEASUREMENTS = re.compile(r"(DV|CONC|OBS|OUT|Y)[1-9]|(DV|CONC)(PD|MET|METAB|METABOLITE|URINE)")

LOWER_LIMITS = ("LLOQ", "ALLOQ", "PCLLOQ", "LLQ", "LOQ")
UPPER_LIMITS = ("ULOQ", "AULOQ", "PCULOQ", "ULQ")


def _as_flags(*words: str) -> tuple[str, ...]:
    return tuple(word + ending for word in words for ending in ("", "FL", "FN", "FLG", "FLAG", "IND"))


BELOW_FLAGS = _as_flags("BLQ", "BQL", "BLOQ", "BLLOQ", "ISBLQ", "BELOWLOQ", "BELOWLLOQ", "LTLOQ")
ABOVE_FLAGS = _as_flags("ALQ", "AQL", "ALOQ", "ABOVELOQ", "ABOVEULOQ")
VAGUE_CENSORING = (
    *_as_flags("CENSORED", "CENSOR", "ISCENSORED", "LEFTCENSORED", "BLOD", "BDL", "BELOWLOD"),
    *("CEN", "CENSFL", "CENSFLAG", "LOQFLAG", "LLOQFLAG", "LLOQFL", "BLQN", "BLQ1", "DVBLQ", "BLQDV"),
)
DETECTION_LIMITS = ("LOD", "LLOD")
RESULTS_AS_TEXT = ("USTRESC", "PCSTRESC", "PCORRES", "AVALC", "DVC")
ASSAY_ERROR = ("C0", "C1", "C2", "C3")
"""Pmetrics' polynomial for the SD of a measurement."""

EXCLUSIONS = ("EXCLF", "IGNOREDLINE")
"""ADPPK and Monolix leave out a row that has one of these flags."""
VAGUE_EXCLUSIONS = _as_flags(
    "EXCL", "EXCLUDE", "EXCLUDED", "EXCLUSION", "IGN", "IGNORE", "IGNORED", "OMIT", "MISSED", "MISSEDDOSE"
)

POOLS = ("STUDY", "STUDYID", "STUD", "SITE", "SITEID", "REP", "REPL", "SIMID")
"""Groups that may each number their patients from 1."""
OCCASIONS = ("OCC", "OCCASION")
PERIODS = ("PERIOD", "APERIOD", "VISIT", "CYCLE")
DATES = ("DATE", "DAT1", "DAT2", "DAT3")
VAGUE_DATES = ("DAY", "STUDYDAY", "ADY", "ADT", "EVENTDATE", "SAMPLEDATE", "DOSEDATE", "VISITDATE")

UNIT_COLUMNS = {
    "TIME": ("RLTU", "TIMEU", "TIMEUNIT", "TIMEUNITS"),
    "AMT": ("AMTU", "AMTUNIT", "AMTUNITS", "DOSEU", "DOSEUNIT", "DOSEUNITS", "EXDOSU"),
    "DV": ("AVALU", "DVU", "DVUNIT", "DVUNITS", "CONCUNIT", "CONCUNITS", "PCSTRESU", "UNIT", "UNITS"),
}


def spellings(*standard: str) -> tuple[str, ...]:
    """Some standard names, each with its synonyms."""
    return tuple(spelling for name in standard for spelling in (name, *SYNONYMS[name]))


_TIMES = frozenset((*spellings("TIME", "II"), *INFUSION_LENGTHS))
_AMOUNTS = frozenset((*spellings("AMT", "RATE", "DV"), *LOWER_LIMITS, *UPPER_LIMITS, "LIMIT"))
_BRACKETS = re.compile(r"(.*?)\s*[(\[]([^()\[\]]*)[)\]]", re.DOTALL)


class HeaderParts(NamedTuple):
    key: str
    unit: str = ""


@functools.lru_cache(maxsize=4096)
def header_parts(header: str) -> HeaderParts:
    """`Time (h)` and `time_h` are both TIME in h."""
    text = unicodedata.normalize("NFKC", header).strip()
    if bracketed := _BRACKETS.fullmatch(text):
        return HeaderParts(_key(bracketed[1]), bracketed[2].strip())
    for gap in re.finditer(r"[\s_./,]+", text):
        name = _key(text[: gap.start()])
        ending = text[gap.end() :]
        if (unit := units.unit_of(ending)) is None:
            continue
        # The unit must suit the name: DOSE_DAY is no dose in days.
        if name in (_TIMES if unit.kinds[0] == units.TIME else _AMOUNTS):
            return HeaderParts(name, ending)
    return HeaderParts(_key(text))


def _key(name: str) -> str:
    # `<LLOQ` heads a flag, and not the limit.
    in_words = name.replace("<", "BELOW").replace(">", "ABOVE")
    return re.sub(r"[\W_]", "", in_words).upper()
