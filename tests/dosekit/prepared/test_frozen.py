"""Copies of a frozen job's patients are those that `predict` gives, to the last bit."""

import numpy as np
import pandas as pd

import pkpd
from dosekit import _engine as engine
from pkpd._model.model import specification_of
from pkpd._records.records import Records
from pkpd._simulate.predict import design_and_inputs


@pkpd.model(omega={"eta": 0.1})
def saturable(gut, blood, *, KA=1.0, VMAX=10.0, KM=5.0, WT, eta):
    outflow = VMAX * (WT / 70) * np.exp(eta) * blood / (KM + blood)
    return pkpd.Equations({"gut": -KA * gut, "blood": KA * gut - outflow}, outputs={"cp": blood / 10})


TABLE = pd.DataFrame(
    {
        "ID": [1, 1, 1, 2, 2, 3, 3, 3, 3],
        "TIME": [0, 1, 5, 0, 2, 0, 1, 2, 30],
        "AMT": [100, 0, 0, 50, 0, 80, 0, 20, 0],
        "WT": [70, 72, 75, 50, 50, 90, 91, 92, 93],
    }
)


def test_copies_in_any_order_with_a_stiff_one_and_one_that_fails():
    spec = specification_of(saturable)
    design, inputs = design_and_inputs(spec, Records.of(TABLE), None, None, None, None)
    job = design.job(inputs, design.request(["cp"]))
    batch = engine.Batch(engine.Frozen(spec.system, job, engine.Options(), [spec.inputs["eta"]]), 6)
    batch.original[:5] = [2, 0, 2, 1, 0]
    batch.inputs[0, :5] = [0.3, -0.2, 12.0, np.nan, 0.1]
    batch.parameters[spec.inputs["KA"]] = 0.7

    (values,) = batch.run(5)

    assert np.flatnonzero(batch.status).tolist() == [3]
    for k in range(5):
        own = TABLE[batch.original[k] + 1 == TABLE.ID]
        found = values[batch.starts[k] : batch.starts[k + 1]]
        if k == 3:
            assert np.isnan(found).all()
            continue
        expected = pkpd.predict(saturable, own, {"eta": batch.inputs[0, k]}, parameters={"KA": 0.7})
        assert found.tolist() == expected["cp"].tolist()
