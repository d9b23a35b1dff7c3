"""Matrix products."""

from ndserve.transforms.builder import Value
from ndserve.transforms.gradients.rules.registry import Gradients, make_refusal, rule, unbroadcast


@rule("Gemm")
def gemm(
    g: Value,
    y: Value,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Gradients:
    def multiply(left: Value, right: Value, flip_left: int, flip_right: int) -> Value:
        return left.apply("Gemm", right, alpha=alpha, transA=flip_left, transB=flip_right)

    return (
        multiply(b, g, transB, 1) if transA else multiply(g, b, 0, 1 - transB),
        multiply(g, a, 1, transA) if transB else multiply(a, g, 1 - transA, 0),
        c and unbroadcast(g, c, y) * beta,
    )


@rule("MatMul")
def matrix_product(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    if b.rank == 1:
        column = b.unsqueeze(1).assume_shape((*b.shape, 1))
        g = g.unsqueeze(-1).assume_shape((*y.shape, 1))
        to_a, to_column = matrix_product(g, g, a, column)
        return to_a, to_column and to_column.reshape(-1)
    if a.rank == 1:
        row = a.unsqueeze(0).assume_shape((1, *a.shape))
        g = g.unsqueeze(-2).assume_shape((*y.shape[:-1], 1, y.shape[-1]))
        to_row, to_b = matrix_product(g, g, row, b)
        return to_row and to_row.reshape(-1), to_b

    def sum_to(gradient: Value, x: Value) -> Value:
        return unbroadcast(gradient, x, gradient.assume_shape((*y.shape[:-2], *x.shape[-2:])))

    if b.rank > 2:
        return sum_to(g @ b.swap(-1, -2, b.rank), a), sum_to(a.swap(-1, -2, a.rank) @ g, b)
    # One product covers all rows, so that no matrix of b's size is made for each. Gemm reads b as
    # it is, where onnxruntime would keep a Transpose of it as a second copy of the weights.
    rows = g.apply("Flatten", axis=-1)
    to_a = rows.apply("Gemm", b, transB=1).reshape_as(a)
    return to_a, a.apply("Flatten", axis=-1).apply("Gemm", rows, transA=1)


@rule("Einsum")
def einsum(g: Value, y: Value, *factors: Value, equation: str) -> Gradients:
    """A factor's gradient is the same sum of products, with g in that factor's place."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms, gradients = left.split(","), []
    for index, (term, x) in enumerate(zip(terms, factors, strict=True)):
        others = [result, *terms[:index], *terms[index + 1 :]]
        letters = term.replace("...", "")
        if not arrow or len(set(letters)) < len(letters) or set(term) - set("".join(others)):
            raise make_refusal("equation", equation)
        rest = factors[:index] + factors[index + 1 :]
        gradients.append(
            g.apply("Einsum", *rest, equation=f"{','.join(others)}->{term}").reshape_as(x)
        )
    return gradients
