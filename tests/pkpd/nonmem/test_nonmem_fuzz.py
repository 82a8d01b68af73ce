"""Mutations of a run's files give a model or one of our own errors, and never a crash."""

import contextlib
import random
import re

import pytest

import pkpd
from dosekit.errors import DosekitError

DIFFERENTIAL = """$SIZES PD=-70
$PROBLEM Much of the language at once
$INPUT C ID DAT2=DROP TIME DOSE=AMT RATE CMT EVID WT OCC DV
$DATA "data.csv" IGNORE=C IGNORE=(WT.GT.200, ID=='9') TRANSLATE=(TIME/24/4) NULL=.
$ABBR REPLACE ETA(OCC)=ETA(3,4) REPLACE HALF=0.5 DECLARE B(2), INTEGER I PROTECT
$SUBROUTINES ADVAN13 TOL=6
$MODEL NCOMP=3 COMP=(DEPOT, DEFDOSE INITIALOFF) COMP=(CENTRAL DEFOBS)
$PRIOR NWPRI
$MIX
NSPOP=2
P(1)=THETA(4)
P(2)=1-P(1)
$PK (NEW TIME)
IF (NEWIND.NE.2) N=0
IF (AMT.GT.0) THEN
  TDOS=TIME
  N=N+1
ELSE IF (MIXNUM==2) THEN
  X=THETA(OCC)
ENDIF
I=1
DO WHILE (I<=2)
  B(I)=THETA(I)**I
  I=I+1
ENDDO
CL=THETA(CL)*EXP(ETA(1)+ETA(OCC))*(WT/70)**0.75 ; allometry
S2=B(2)*EXP(ETA(2)) &
  *HALF
A_0(3)=OMEGA(1,1)
F0=0.3
$DES
DADT(1)=-A(DEPOT)*(T-TDOS)
DADT(2)=A(1)-CL*A(2)/S2
$ERROR (OBS ONLY)
IF (NEWIND<2) OLD=0
W=SQRT(SIGMA(1,1)+MAX(F,OLD,X)**2)
OLD=A(2)
Y=LOG(F)*EXP(EPS(1))+W*ERR(2)+N
IF (DV.LT.1D-1) F_FLAG=1
IF (ICALL.EQ.4) THEN
  CALL RANDOM(2,R)
  DV=R
ENDIF
IF (W.GT.9) EXIT 1 2
$THETA CL=(0,1,10) (2 FIX)x2 ; V
(0,.5,1)
$OMEGA BLOCK(2) SD CORR 0.3 0.1 0.2
$OMEGA BLOCK(1) 0.1
$OMEGA BLOCK SAME
$SIGMA DIAGONAL(2) 0.1 1 FIX
$THETAP 1 FIX
$THETAPV 4 FIX
$OMEGAP BLOCK(2) VALUES(0.1,0.01) FIX
$OMEGAPD 5 FIX
$SIM (1) (2 UNIFORM)
$EST METHOD=1 INTER LAPLACE MAXEVAL=99
$COV MATRIX=S
$TABLE ID PRED FILE=run1.tab
"""
LINEAR = """$PROB
$INPUT C ID DROP TIME AMT RATE CMT EVID WT OCC DV
$DATA data.csv IGNORE=@ ACCEPT=(OCC.NEN.3) RECORDS=9
$SUB ADVAN5
$MODEL COMP=A COMP=B
$PRIOR NWPRI NTHETA=2 NETA=1 NTHP=1 NETP=1
$PK
MTIME(1)=THETA(2)
K12=THETA(1)*(1+MPAST(1))
K2T0=EXP(ETA(1))
ALAG1=.1
$ERROR
Y=F+EPS(1)
$THETA 1 2 1 FIX 3 FIX
$OMEGA 1 2 FIX 1 FIX
$SIGMA 1
$EST METHOD=SAEM
"""
DATA = """C,ID,DATE,TIME,AMT,RATE,CMT,EVID,WT,OCC,DV
.,1,2024-02-28,8:00,100,.,1,1,70,1,.
.,1,2024-03-01,9:30,.,.,2,0,71,2,1.5
.,2,2024-02-28,10,50,25,2,4,80,1,.
.,2,2024-02-28,12.5,.,.,-2,2,80,1,2E-1
"""
EXT = """TABLE NO. 1: Problem=1
 ITERATION THETA1 THETA2 SIGMA(1,1) OMEGA(1,1) OBJ
 -1000000000 1.5E+00 2.5E+00 1.0E-01 2.0E-01 3.5
"""
COV = "TABLE NO. 1\n NAME THETA1 OMEGA(1,1)\n THETA1 1E-2 1E-3\n OMEGA(1,1) 1E-3 1E-2\n"
ODD = [
    "0",
    "-1",
    "1E999",
    "9" * 30,
    "1E-999",
    "INF",
    "NAN",
    "(",
    ")",
    "()",
    ",",
    "=",
    "'",
    '"',
    "&",
    ";",
    "\n",
    "$",
    "é",
    "²",
]
PIECES = re.compile(r"\w+|\s+|.")


def mutated(text, rng):
    pieces = PIECES.findall(text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(pieces))
        other = rng.randrange(len(pieces))
        alike = [
            piece for piece in pieces if piece[:1].isdigit() == pieces[at][:1].isdigit() and piece.isalnum()
        ]
        edits = [
            [],
            [rng.choice(ODD)],
            [pieces[at], rng.choice(ODD)],
            pieces[other : other + 8],
            [rng.choice(alike or ODD)],
        ]
        pieces[at : at + 1] = rng.choice(edits)
    return "".join(pieces)


def try_mutations(folder, seeds):
    """Returns how many gave a model with records."""
    read = 0
    for seed in seeds:
        rng = random.Random(seed)
        files = {"data.csv": DATA, "run1.ctl": DIFFERENTIAL, "run1.ext": "", "run1.cov": ""}
        if seed % 2:
            files |= {"run1.ctl": LINEAR, "run1.ext": EXT, "run1.cov": COV}
        chosen = rng.choice(["run1.ctl"] * 5 + [name for name in files if files[name]])
        if seed > 1:
            files[chosen] = mutated(files[chosen], rng)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
        with contextlib.suppress(*[DosekitError] * (seed > 1)):
            run = pkpd.read_nonmem(folder / "run1.ctl")
            _ = run.records, run.files, run.covariance, run._to_fit(False)
            read += 1
    return read


def test_a_few_mutations(tmp_path):
    assert 5 < try_mutations(tmp_path, range(50)) < 45


@pytest.mark.slow
def test_many_mutations(tmp_path):
    assert 50 < try_mutations(tmp_path, range(50, 450)) < 350
