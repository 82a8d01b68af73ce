"""The file of a fit."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pkpd
from dosekit._app import storage
from tests.pkpd.results.studies import drug


def test_a_fit_loads_whole(study, tmp_path):
    records = study.assign(
        ID=study["ID"].map("{:03}".format), SEEN=pd.Timestamp("2020-01-02"), NOTE=["=a", None] * 100
    )
    records.index = records.index * 2
    prior = pkpd.NormalPrior({"V": 50}, {"V": 9})
    fit = pkpd.fit_population(drug, records, fixed=["SD"], bounds={"CL": (0, None)}, priors=prior)
    fit.save(tmp_path / "fit.npz")
    loaded = pkpd.PopulationFit.load(tmp_path / "fit.npz")
    assert repr(loaded) == repr(fit) and loaded.ids[0] == "001" and loaded.model.function is None
    assert loaded.residuals().equals(fit.residuals()) and loaded.covariance.equals(fit.covariance)
    assert pkpd.bootstrap(loaded, 2, stratify="SEX", rng=1).table.equals(
        pkpd.bootstrap(fit, 2, stratify="SEX", rng=1).table
    )
    assert pkpd.predict(loaded.model, records).equals(pkpd.predict(fit.model, records))
    with np.load(tmp_path / "fit.npz", allow_pickle=False) as archive:
        assert all(archive[name].dtype != object for name in archive)


@pytest.mark.parametrize("patients", [6, 40])
def test_names_dates_and_remarks_stay_out_of_the_file(study, tmp_path, patients):
    records = study[study["ID"] <= patients]
    records = records.assign(
        WHO="Smith" + records["ID"].astype(str),
        BORN=pd.Timestamp("1950-01-01") + pd.to_timedelta(records["ID"], "D"),
        REMARK=pd.Series({1: "Jones called", 7: "Jones left"}),
        HEIGHT=(150 + records["ID"]).astype(str),
    )
    pkpd.fit_population(drug, records, max_iterations=0).save(tmp_path / "fit.npz")
    saved = json.dumps(storage.load_npz(tmp_path / "fit.npz", "population fit").data)
    assert [word for word in ("Smith", "BORN", "Jones", "HEIGHT", "SEX") if word in saved] == [
        "HEIGHT",
        "SEX",
    ]


def test_a_file_of_version_1_still_gives_its_numbers():
    """An rxode2 model with a text covariate and occasions, fitted under two priors to a simulated study."""
    fit = pkpd.PopulationFit.load(Path(__file__).with_name("fit_version_1.npz"))
    records = fit._found.question.records
    again = pkpd.fit_population(fit.model, records, max_iterations=0, covariance=None)
    assert again.objective == pytest.approx(fit.objective, abs=1e-3) and fit.objective == pytest.approx(
        -76.855, abs=1e-3
    )
    assert fit.aic == pytest.approx(-64.498, abs=1e-3) and fit.iov.names == ("kappa",)
    assert [problem.names for problem in fit.problems] == [("lv",)]
    np.testing.assert_allclose(
        fit.residuals(replicates=0)["CWRES"], again.residuals(replicates=0)["CWRES"], atol=1e-3
    )
    assert 'SEX == "F"' in fit.model.to_python()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('["exp", ', '["system", '),
        ('["exp", ', '["exp", 0, '),
        ('["neg", ', '["neg", 9'),
        ('["input", "p", 0]', '["input", "p", 99]'),
        ('["input", "y", 0]', '["input", "y", 0.0]'),
        ('["captured", 0]', '["captured", 7]'),
        ('{"tape": {', '{"os.system": {'),
        ('"method": "focei"', '"method": 3'),
        ('"values": {"array": "', '"values": {"array": "x'),
        ('"observations": 160', '"observations": "many"'),
    ],
)
def test_a_damaged_file_is_refused(fit, tmp_path, old, new):
    path = tmp_path / "fit.npz"
    fit.save(path)
    saved = storage.load_npz(path, "population fit")
    text = json.dumps(saved.data)
    assert old in text
    storage.save_npz(path, "population fit", saved.arrays, data=json.loads(text.replace(old, new)))
    with pytest.raises(storage.StorageError, match="damaged"):
        pkpd.PopulationFit.load(path)


def test_a_file_with_an_array_cut_short_or_a_later_version_is_refused(fit, tmp_path):
    path = tmp_path / "fit.npz"
    fit.save(path)
    saved = storage.load_npz(path, "population fit")
    for name, array in saved.arrays.items():
        if array.size:
            storage.save_npz(path, "population fit", saved.arrays | {name: array[1:]}, data=saved.data)
            with pytest.raises(storage.StorageError, match="damaged"):
                pkpd.PopulationFit.load(path)
    storage.save_npz(path, "population fit", saved.arrays, data=saved.data, version=2)
    with pytest.raises(storage.StorageError, match="Upgrade"):
        pkpd.PopulationFit.load(path)
