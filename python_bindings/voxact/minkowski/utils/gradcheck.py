from typing import Any

import torch


def gradcheck(
    func: Any,
    inputs: Any,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    check_sparse_nnz: bool = False,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
) -> bool:
    """Runs `torch.autograd.gradcheck` on one of this dialect's functions.

    Args:
        func: An object with an `apply` method.
        inputs: The arguments of that method.
        eps: The step of the finite differences.
        atol: The absolute tolerance.
        rtol: The relative tolerance.
        raise_exception: Whether a failure raises an error, or only returns False.
        check_sparse_nnz: Whether to check only the stored entries of sparse inputs.
        nondet_tol: How far two runs of the backward pass may differ.
        check_undefined_grad: Whether to check that absent output gradients count as zeros.
        check_grad_dtypes: Whether to check the gradients' dtypes.
    """
    return torch.autograd.gradcheck(
        func.apply,
        inputs,
        eps=eps,
        atol=atol,
        rtol=rtol,
        raise_exception=raise_exception,
        masked=check_sparse_nnz,
        nondet_tol=nondet_tol,
        check_undefined_grad=check_undefined_grad,
        check_grad_dtypes=check_grad_dtypes,
    )
