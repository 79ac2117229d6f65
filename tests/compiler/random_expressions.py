"""Seeded random expressions over mixed dtypes, and inputs full of special values."""

import random

import numpy as np

DTYPES = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
DTYPES += ("float32", "float64")
NAMES = {f"{np.dtype(code).kind}{np.dtype(code).itemsize}": code for code in DTYPES}
PARAMETERS = {"whole": 3, "real": -2.5}
_NUMBERS = ("0", "1", "-1", "2", "7", "-3", "300", "0.5", "-1.5", "0.1", "True", "np.float32(3)")
_NUMBERS += ("np.int8(-2)", "np.float64(0.3)", "np.nan", "np.inf", *PARAMETERS)
_OPERATORS = ("+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>", "<", "<=", ">", "==", "!=")
# These round exactly, so a port must match NumPy bit for bit, but for the signs of zeros.
EXACT = (
    *(f"({{}} {symbol} {{}})" for symbol in (*_OPERATORS, "//", "%", "+", "*")),
    *(f"np.{function}({{}}, {{}})" for function in ("fmod", "logical_and", "logical_xor")),
    *(
        f"np.{function}({{}})"
        for function in ("sign", "floor", "ceil", "trunc", "rint", "sqrt", "square")
    ),
    *(
        f"np.{function}({{}})"
        for function in ("isnan", "isinf", "isfinite", "logical_not", "radians")
    ),
    *("(-{})", "(~{})", "abs({})", "({}) ** 2", "np.where({}, {}, {})", "np.where({}, {}, {})"),
    *(f"np.asarray({{}}).astype(np.{target})" for target in ("float32", "float64", "bool_")),
    *(f"wrapped({{}}, np.{target})" for target in ("uint8", "int16", "int32", "uint64")),
)
# NumPy gives either zero for these, by processor, so no division may follow them.
_LAST = ("np.minimum({}, {})", "np.maximum({}, {})", "np.fmax({}, {})", "np.clip({}, {}, {})")
HELPERS = """
def wrapped(x, dtype):
    # NumPy leaves it to the processor to cast a float that no integer holds.
    if np.result_type(x).kind == "f":
        x = np.where(abs(x) < 1e9, x, 0)
    return np.asarray(x).astype(dtype)
"""


def special_inputs(count, seed):
    rng, arrays = np.random.default_rng(seed), {}
    for name, dtype in NAMES.items():
        if dtype == "bool":
            pool = np.array([False, True])
        elif dtype.startswith("float"):
            most = np.finfo(dtype).max
            special = [0.0, -0.0, np.nan, np.inf, -np.inf, most, -most, 0.5, -2.5, 1, -1, 3, 1e9]
            special += [np.finfo(dtype).tiny / 100, -np.finfo(dtype).smallest_subnormal]
            pool = np.array([*special, *rng.normal(0, 50, 12)], dtype)
        else:
            ends = np.iinfo(dtype)
            small = np.array([0, 1, -1, 2, -2, 7, -7, 8, 31, 32, 64]).astype(dtype)
            others = rng.integers(ends.min, ends.max, 6, dtype)
            pool = np.array([*small, ends.min, ends.max, *others], dtype)
        arrays[name] = rng.choice(pool, count)
    return arrays


def _draw(rng, depth, scope, forms=EXACT):
    """One that NumPy accepts, and whose every step has a dtype that can be ported."""
    while True:
        if not depth:
            return rng.choice([*NAMES])
        form = rng.choice(forms)
        operands = [rng.choice(_NUMBERS) for _ in range(form.count("{}"))]
        for place in {rng.randrange(len(operands)) for _ in range(len(operands) + 1)}:
            operands[place] = _draw(rng, rng.randrange(depth), scope)
        text = form.format(*operands)
        try:
            value = eval(text, scope)
        except (TypeError, OverflowError, ValueError):
            continue
        if value.dtype.name in DTYPES and value.ndim:
            return text


def expressions(seed, count):
    rng, scope = random.Random(seed), {"np": np, **special_inputs(4, 0), **PARAMETERS}
    exec(HELPERS, scope)
    with np.errstate(all="ignore"):
        return [_draw(rng, 3, scope, _LAST if n % 6 == 0 else EXACT) for n in range(count)]


def source_of(texts):
    arguments = ", ".join([*NAMES, *PARAMETERS])
    results = "".join(f"        {text},\n" for text in texts)
    return f"{HELPERS}\n\ndef mixed({arguments}):\n    return (\n{results}    )\n"
