"""Copies of a frozen job's patients are those that `predict` gives, to the last bit."""

import numpy as np

import pkpd
from dosekit import _engine as engine
from pkpd._model.model import specification_of
from pkpd._records.records import Records
from pkpd._simulate.predict import design_and_inputs
from tests.dosekit.prepared_models import TABLE, saturable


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
