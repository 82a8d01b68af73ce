"""A prepared call under PyTorch's autograd."""

import numpy as np
import pytest

from dosekit.errors import InputError, SolverError
from tests.dosekit import prepared_models as given
from tests.dosekit.prepared_models import FAILING, X, members

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torch():
    """Imported only if a test runs, since that takes seconds."""
    return pytest.importorskip("torch")


def test_gradients_of_a_batch_in_single_precision(torch):
    fast = given.prepared()
    x = torch.tensor(members(4), dtype=torch.float32, requires_grad=True)
    y, dy = fast.with_jacobian(x.detach())
    found = fast.torch(x)
    (found**2).sum().backward()
    assert found.dtype == x.grad.dtype == torch.float32
    np.testing.assert_allclose(x.grad, (2 * y[..., None] * dy).sum(axis=1), rtol=1e-5)
    with torch.no_grad():
        assert fast.torch(x).tolist() == fast(x.detach()).astype(np.float32).tolist()


def test_both_modes_and_vmap_with_inputs_for_each_patient(torch):
    fast = given.for_each_patient()
    x = members(3)
    expected = fast.with_jacobian(x)[1][:, :, None] * np.eye(3)[given.TABLE.ID - 1][:, :, None]
    for jacobian in (torch.func.jacfwd, torch.func.jacrev):
        np.testing.assert_allclose(jacobian(fast.torch)(torch.tensor(x)), expected, rtol=1e-14)
    gradients = torch.func.vmap(torch.func.grad(lambda x: fast.torch(x).sum()))(
        torch.tensor(np.stack([x, x]))
    )
    np.testing.assert_allclose(gradients[1], expected.sum(axis=(0, 1)), rtol=1e-13)


def test_mistakes_are_named(torch):
    fast = given.prepared()
    with pytest.raises(InputError, match="first derivatives only"):
        torch.autograd.functional.hessian(lambda x: fast.torch(x).sum(), torch.tensor(X))
    with pytest.raises(InputError, match=r"Call fast\.torch"):
        fast(torch.tensor(X, requires_grad=True))
    with pytest.raises(SolverError, match="The call failed at t = "):
        fast.torch(torch.tensor(FAILING))
