"""$INPUT and $DATA."""

import pandas as pd
import pytest

import pkpd
from dosekit.errors import InputError


def stream(columns, options="", pk="K = THETA(1)"):
    return (
        f"$PROBLEM\n$INPUT {columns}\n$DATA data.csv {options}\n$SUBROUTINES ADVAN1\n"
        f"$PK\n{pk}\n$ERROR\nY = F + EPS(1)\n$THETA 0.1\n$SIGMA 1\n"
    )


def test_columns_go_by_position_and_a_null_is_0(read):
    data = "who,when,x,y,z\r\n1 0 100 . 70 text more\r\n\r\n1,  1.5D0 ,,2.5\r\n1\t2\t\t3\t+\r\n"
    records = read(stream("ID TIME DOSE=AMT DV=CONC WT NOTE=DROP", "IGNORE=@"), data).records
    assert records.to_dict("list") == {
        **{"ID": [1, 1, 1], "TIME": [0, 1.5, 2], "AMT": [100, 0, 0], "DV": [0, 2.5, 3], "WT": [70, 0, 0]},
        **{"EVID": [1, 0, 0], "MDV": [1, 0, 0]},
    }


FILTERED = "C,0,1,a,1\n.,1,1,a,1\n.,2,1.0,b,1\n.,3,2,b,1\n.,4,.,c,1\n"


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ("IGNORE=C", [1, 2, 3, 4]),
        ("IGNORE=(C='C')", [1, 2, 3, 4]),
        ("IGN=C IGNORE(FLAG.EQ.1)", [2, 3, 4]),
        ("IGNORE C, IGNORE=(FLAG.EQN.1)", [3, 4]),
        ("IGNORE=@ IGNORE=(FLAG.NE.1)", [1]),
        ('ACCEPT=(FLAG>=2, SITE=="a")', [0, 1, 3]),
        ("ACCEPT=(FLAG.LT.1)\n ACCEPT=(SITE b)", [2, 3, 4]),
        ("IGNORE=C RECORDS=3 IGNORE=(TIME=2)", [1, 3]),
    ],
)
def test_filters(read, options, times):
    run = read(stream("C=DROP TIME FLAG=DROP SITE=SKIP DV", options), FILTERED)
    assert run.records["TIME"].tolist() == times


def test_clock_times_and_dates(read):
    data = "1,12/31/99,23:15,1\n1,1-1-00,8:35,1\n2,2/28/2000,9,1\n2,3/1/2000,9.5,1"
    assert read(stream("ID DATE=DROP TIME DV"), data).records["TIME"].tolist() == [0, 9.33, 0, 48.5]
    run = read(stream("ID TIME DV", "TRANSLATE=(TIME/24/3)"), "1,8,1\n1,36,1")
    assert run.records["TIME"].tolist() == [0.333, 1.5]


def test_an_id_that_comes_back_is_a_new_individual(read):
    run = read(stream("ID TIME AMT DV", pk="K = ID/10"), "1,0,100,.\n2,0,50,.\n1,0,10,.\n1,0,.,1")
    assert run.records["ID"].tolist() == ["1", "2", "1#2", "1#2"]
    table = run.table()
    assert table["PRED"].tolist() == [100, 50, 10, 10]
    assert table["K"].tolist() == [0.1, 0.2, 0.1, 0.1]


def test_only_nonmems_own_names_mean_anything(read):
    data = "1,0,100,.,5,7,1,3,1\n1,0,.,-99,5,7,1,3,2\n2,0,100,.,5,7,1,3,1"
    run = read(stream("ID TIME AMT DV DUR CENS BLQ C OCC"), data)
    subset = run.records[run.records["ID"] == 1]
    assert pkpd.predict(run.model, subset)["Y"].tolist() == [100, 100]


def test_other_data_take_the_place_of_the_file(read, tmp_path):
    path = read(stream("ID TIME AMT DV", "IGNORE=@ IGNORE=(ID.EQ.2)")).path
    with pytest.raises(InputError, match="line 3: There is no data file"):
        _ = pkpd.read_nonmem(path).records
    frame = pd.DataFrame({"ID": [1.0, 2.0], "TIME": 0, "DOSE": [5, 6], "CONC": None})
    frame.astype({"ID": int}).to_csv(tmp_path / "other.csv", index=False)
    for data in (frame, tmp_path / "other.csv"):
        assert pkpd.read_nonmem(path, data).records["AMT"].tolist() == [5]
    with pytest.raises(InputError, match=r"data has TIME where \$INPUT has ID"):
        _ = pkpd.read_nonmem(path, frame[["TIME", "ID", "DOSE", "CONC"]]).records


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("ID,TIME,DV\n1,0,1", "row 1: ID is 'ID', which is not a number. To pass over a header"),
        ("1,0,1\n#\n1,1,BLQ", "row 3: DV is 'BLQ', which is not a number. Write ."),
        ("1;0;1", "separated by commas, spaces or tabs"),
        ("1,2,1\n1,1,1", r"row 2 \(ID 1\): TIME goes back from 2 to 1"),
        ('1,0,1\n1,"1,1\n1,2,1', "row 2: a quotation mark is never closed"),
        (",,1\n1,0,1", r"row 1: ID is '\.', but every record needs one"),
        ("# nothing", "has no records"),
    ],
)
def test_faults_name_the_row(read, data, message):
    with pytest.raises(pkpd.RecordError, match=message):
        _ = read(stream("ID TIME DV"), data).records
