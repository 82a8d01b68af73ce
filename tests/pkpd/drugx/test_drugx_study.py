"""The commands, training and the report. These need JAX, and one needs a browser."""

import shutil

import numpy as np
import pytest

from dosekit import rl
from dosekit._app.cli import main
from dosekit._stats import draws
from pkpd import drugx
from pkpd.drugx._clinic import dealing

SECTIONS = [
    "Endpoints",
    "Paired differences",
    "Outcome against drug use",
    "Learning curves",
    "Reachability",
    "Example patients",
    "Kinds of miss",
    "Final biomarker",
    "Scenarios",
    "Margin tuning",
]


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["pkpd", *map(str, arguments)])
    return stop.value.code


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.html"
    assert run("study", "--quick", "--out", path) == 0
    return path


@pytest.mark.slow
def test_the_report_has_every_section_and_the_cohorts_own_figures(report):
    page = report.read_text(encoding="utf-8")
    assert all(f">{section}</h2>" in page for section in SECTIONS) and "figures mean nothing" in page
    table = drugx.evaluate(drugx.policy("map"), drugx.cohort("test")[:24])
    assert f"<td>{table.total_reward.mean():.3f} (" in page


@pytest.mark.slow
def test_the_report_in_a_browser(report):
    api = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"]).new_page(
            offline=True
        )
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        assert page.locator("h2").all_inner_texts() == SECTIONS
        assert page.locator("div.plot").count() == 9
        for plot in page.locator("div.plot").all():
            api.expect(plot.locator(".trace").first).to_be_attached()
        examples = page.locator("div.plot", has_text="Resistant")
        shown = "plot => [...new Set(plot.data.filter(trace => trace.visible).map(trace => trace.meta))]"
        assert examples.evaluate(shown) == ["Typical (percentile 50)"]
        examples.locator(".updatemenu-button", has_text="Resistant").click()
        assert examples.evaluate(shown) == ["Resistant (percentile 98)"]
        assert not errors and requests == [report.as_uri()]


@pytest.mark.slow
def test_a_short_training_beats_map_bayes_and_its_file_is_a_policy(tmp_path):
    assert run("train", "learned", "--effort", 0.04, "--out", tmp_path / "short.npz") == 0
    patients, short = drugx.cohort(n=4000, rng=7), drugx.policy("learned", path=tmp_path / "short.npz")
    ours, theirs = (drugx.evaluate(policy, patients).total_reward for policy in (short, drugx.policy("map")))
    assert ours.mean() > theirs.mean()


@pytest.mark.slow
def test_training_repeats_and_adapts_to_a_dearer_drug():
    shipped, patients = drugx.policy("learned").function, drugx.cohort("tuning")
    first, second = (
        drugx.train("learned", effort=0.005, penalty=0.4, start=shipped).policy for _ in range(2)
    )
    assert isinstance(first, rl.Policy) and np.array_equal(first.layers[0].weights, second.layers[0].weights)
    before, after = (drugx.evaluate(policy, patients, penalty=0.4) for policy in (shipped, first))
    assert after.total_reward.mean() > before.total_reward.mean() + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("network", ["dqn", "learned"])
def test_no_cohort_or_evaluation_has_a_patient_of_training(network, monkeypatch):
    met = []
    deal = dealing.deal

    def watched(lanes, *arguments):
        deal(lanes, *arguments)
        met.extend(arguments[-1].eta_cl[lanes].tolist())

    monkeypatch.setattr(dealing, "deal", watched)
    placeholder = drugx.DrugX(1).trial.patients.eta_cl  # who fills a lane before its first reset
    drugx.train(network, rng=5, effort=0.004)
    trained, met[:] = set(met) - set(placeholder), []
    for rng in (5, draws.key(5)):
        drugx.cohort(n=5000, rng=rng)
        rl.evaluate(drugx.policy("standard"), drugx.DrugX, 5000, rng=rng)
    generator = np.random.default_rng(draws.key(5))  # the very one that training drew from
    rl.evaluate(drugx.policy("standard"), drugx.DrugX, 30_000, rng=generator)
    assert len(trained) > 450 and len(met) > 40_000
    assert not trained & set(met)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("study --out missing/study.html", "missing"),
        ("study --fresh 0", "fresh"),
        ("train lerned", "'learned'"),
    ],
)
def test_the_commands_refuse_before_any_work(line, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run(*line.split()) == 1 and message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
