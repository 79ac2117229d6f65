"""A run file holds the source that a function uses, and no other line or comment."""

import inspect
import linecache
import runpy
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from real_command import kernelmatch

from kernelmatch.core.tracebacks import describe_error, without_paths
from kernelmatch.plugins.implementation_record import record_implementation
from kernelmatch.plugins.loader import load_module
from kernelmatch.plugins.source.literals import reads_only_literals
from kernelmatch.plugins.source.used_source import used_source

USES_GAIN = "def f(x):\n    return x * GAIN\n"
GAIN_ALONE = f"GAIN = 2\n\n{USES_GAIN}"


def shown(function):
    return "".join(source.text for source in used_source(inspect.unwrap(function)))


def shown_from_file(folder, text, **neighbours):
    for name, content in {"mine": text, **neighbours}.items():
        (folder / f"{name}.py").write_text(content, encoding="utf-8")
    return shown(load_module(folder / "mine.py").f)


@pytest.mark.parametrize(
    "function",
    [
        "def f(key):\n    return key",
        "def f(x, *key, **other):\n    return key",
        "def f(x):\n    key = x\n    return key",
        "def f(x):\n    for key in x:\n        x += key",
        "def f(x):\n    return [key for key in x], {key: 1 for key in x}",
        "def f(x):\n    return sorted(x, key=lambda key: key)",
        "def f(x):\n    return x.key, 'key'",
        "def f(x):\n    return [(key := y) for y in x], key",
        "def f(x):\n    with x as key:\n        return key",
        "def f(x):\n    import os as key\n    return key",
        "def f(x):\n    try:\n        x()\n    except OSError as key:\n        return key",
        "def f(x):\n    match x:\n        case [key]:\n            return key",
        "def f(key):\n    def inner():\n        return key\n    return inner",
        "def f(x):\n    def key():\n        pass\n    return key",
        "def f(x):\n    class Local:\n        key = 1\n        other = key",
        "def f(x: key) -> key:\n    return x",
    ],
)
def test_a_global_that_only_shares_a_name_is_left_out(tmp_path, function):
    assert shown_from_file(tmp_path, f"key = 'SECRET'\n{function}\n") == f"{function}\n"


@pytest.mark.parametrize(
    "function",
    [
        "def f(key=key):\n    return key",
        "def f(x):\n    return [key for key in key]",
        "def f(x):\n    return [key for key in x], key",
        "def f(x):\n    global key\n    key += 1",
        "def f(key):\n    def inner():\n        global key\n        return key",
        "def f(x):\n    def inner(key):\n        pass\n    return key",
        "def f(x):\n    class Local:\n        key = 1\n        get = lambda self: key",
        "def f(x):\n    return f'{key}'",
        "def f(x):\n    class Local:\n        key = key",
        "def f(x):\n    def inner():\n        nonlocal x\n        x += key",
    ],
)
def test_a_global_that_is_read_is_kept(tmp_path, function):
    assert shown_from_file(tmp_path, f"key = 2\n{function}\n") == f"key = 2\n\n{function}\n"


@pytest.mark.parametrize(
    "text",
    [
        '"""SECRET"""\n# SECRET\nGAIN = 2  # SECRET\n# SECRET\n\n# SECRET\n{f}# SECRET\n',
        "GAIN = 2\n{f}    # SECRET\n",
        "a = 'SECRET é'; GAIN = 2; b = 'SECRET'\n{f}",
        "a, GAIN = 'SECRET', 2\n{f}",
        "GAIN = str('SECRET')\nGAIN = 2\n{f}",
        "GAIN = 'SECRET'\n{f}GAIN = 2\n",
        "def GAIN():\n    return 'SECRET'\nGAIN = 2\n{f}",
        "def f(x):\n    return 'SECRET'\nGAIN = 2\n{f}",
        "GAIN = 2\n{f}if __name__ == '__main__':\n    GAIN = str('SECRET')\n",
        "if len('SECRET'):\n    GAIN = 2\nelse:\n    GAIN = 'SECRET'\n{f}",
        "GAIN = 'SECRET'\ntry:\n    GAIN = 2\nexcept OSError:\n    print('SECRET')\n{f}",
        "GAIN = 2\nif len('SECRET'):\n    a = 'SECRET'\n    def f(x):\n        return x * GAIN\n",
        "GAIN = 2\n{f}def other():\n    global GAIN\n    GAIN = 'SECRET'\n",
    ],
)
def test_only_the_statement_that_gave_the_value_is_kept(tmp_path, text):
    pieces = shown_from_file(tmp_path, text.format(f=USES_GAIN)).strip().split("\n\n")
    assert sorted(pieces) == ["GAIN = 2", USES_GAIN.strip()]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("G = 2\ndef f(x, g=G):\n    return g\nG = 'SECRET'\n", ["G = 2"]),
        ("A = 2\nGAIN = A + 1\nA = 'SECRET'\n{f}", ["A = 2", "GAIN = A + 1"]),
        ("A = 2\ndef make():\n    return A\nGAIN = make()\nA = 'SECRET'\n{f}", ["A = 2"]),
        ("GAIN = 2\nGAIN *= 3\n{f}", ["GAIN = 2", "GAIN *= 3"]),
        (
            "GAIN = [\n    # SECRET\n    1,  # SECRET\n    2,\n]\n{f}",
            ["[\n    1,\n    2,\n]"],
        ),
        ("GAIN = (  # SECRET\n    '#2'\n)\n{f}", ["(\n    '#2'\n)"]),
        ("GAIN = str('SECRET')\nfrom math import pi as GAIN\n{f}", []),
        ("GAIN = 'SECRET'\nfrom math import *\nglobals()['GAIN'] = pi\n{f}", []),
        ("GAIN = str('SECRET')\nfor GAIN in range(3):\n    pass\n{f}", []),
        ("def g(x):\n    return 1\ng = staticmethod(g)\nf = lambda x: g(x)\n", ["return 1"]),
        ("a, f, b = lambda: 'SECRET', lambda x: x + 1, lambda: 'SECRET'  # SECRET\n", ["x + 1"]),
        (
            "C = dict()\nC['a'] = 'SECRET'\nC['a'] = 2\nC['b'] = 'SECRET'\nf = lambda x: C['a']\n",
            ["C['a'] = 2"],
        ),
        ("import os\nos.PLACE = 'SECRET'\nf = lambda x: os.PLACE\ndel os.PLACE\n", []),
        (
            "class C:\n    'SECRET'\n    a = 2  # SECRET\n    b = a\n    c = 'SECRET'\n"
            "    def get(self):\n        return self.b\n    def other(self):\n        'SECRET'\n"
            "def f(x):\n    return C().get()\n",
            ["class C:\n    a = 2\n\n    b = a\n\n    def get(self):\n        return self.b"],
        ),
        (
            "def make():\n    a = 'SECRET'\n    gain = 2  # SECRET\n    def f(x):\n"
            "        return gain  # Its own.\n    return f\ngain = 'SECRET'\nf = make()\n",
            ["gain = 2\n\ndef f(x):\n    return gain  # Its own."],
        ),
    ],
)
def test_what_a_function_needs_is_followed_and_nothing_beside_it(tmp_path, text, kept):
    source = shown_from_file(tmp_path, text.replace("{f}", USES_GAIN))
    assert source and "SECRET" not in source
    assert [piece for piece in kept if piece not in source] == []


@pytest.mark.parametrize(
    "text",
    [
        "from . import shared\ndef f(x):\n    return shared.helper(x)\n",
        "from .shared import KEY, helper as g\ndef f(x):\n    return g(x)\n",
        "def f(x):\n    from . import shared as s\n    return s.helper(x)\n",
        "def f(x):\n    from .shared import helper\n    return helper(x)\n",
    ],
)
def test_of_a_helper_module_only_what_is_used_is_kept(tmp_path, text):
    helper = "def helper(x):\n    return x * GAIN\n"
    shared = f"'SECRET'\nKEY = 'SECRET'\n# SECRET\nGAIN = 2\n{helper}"
    source = shown_from_file(tmp_path, text, shared=shared)
    assert source.endswith(f"GAIN = 2\n\n{helper}") and "SECRET" not in source


SETTINGS = (
    "from dataclasses import dataclass\n@dataclass\nclass Settings:\n    gain: int\n"
    "    token: str = 'SECRET'\n    def __call__(self):\n        return self.gain\n"
)


@pytest.mark.parametrize(
    ("text", "use"),
    [
        ("C = dict(\n    gain=22,\n    password='SECRET',\n)", "C['gain']"),
        ("KEY = 'SECRET'\nC = {'gain': 22, 'key': KEY}", "C['gain']"),
        ("C = (22, 'SECRET')", "C[0]"),
        ("C = {}\nC |= {'gain': 22, 'key': 'SECRET'}", "C['gain']"),
        ("C = {}\nC['a'] = {'gain': 22, 'key': 'SECRET'}", "C['a']['gain']"),
        ("C = dict(gain=22, key='SECRET')\nC = C['gain']", "C"),
        ("import json\nC = json.loads('[22, \"SECRET\"]')", "C[0]"),
        ("C, key = tuple([22, 'SECRET'])", "C"),
        ("class C:\n    table = {'gain': 22, 'key': 'SECRET'}", "C.table['gain']"),
        ("C, n = dict(gain=22, key='SECRET'), 1", "C['gain']"),
        (SETTINGS + "C = Settings(22, token='SECRET')", "C.gain"),
        (SETTINGS + "C: Settings = Settings(22, 'SECRET')", "C()"),
    ],
)
def test_settings_are_left_out_and_still_count_in_the_hash(tmp_path, text, use):
    kernel = (
        "import kernelmatch as km\n@km.implementation('log10', backend='numpy')\n"
        f"def f(device):\n    return {use}\n"
    )
    records = []
    for gain in ("22", "33"):
        (file := tmp_path / f"gain{gain}.py").write_text(f"{text.replace('22', gain)}\n{kernel}")
        records.append(record_implementation(load_module(file).f))
    (source,) = records[0].sources
    assert "= ..." in source.text and "SECRET" not in source.text
    assert records[0].hash != records[1].hash


@pytest.mark.parametrize("value", ["np.float32(2)", "np.array([1, 2, 1])", "[(1, 2), (3, 4)]"])
def test_a_number_or_a_table_of_numbers_is_kept(tmp_path, value):
    source = shown_from_file(tmp_path, f"import numpy as np\nGAIN = {value}\n{USES_GAIN}")
    assert source.startswith(f"GAIN = {value}\n")


@pytest.mark.parametrize(
    ("text", "is_literal"),
    [
        ("W = 2.5\nf = lambda x, n=3, *, how='a': np.sqrt(x) * W * np.pi", True),
        ("W: tuple = (1, -2, 1)\nf = lambda x: sum(w * x for w in W)", True),
        ("from numpy import sum, exp\ng = lambda x: exp(x)\nf = lambda x: sum(g(x))", True),
        ("from . import shared\nf = lambda x: shared.scaled(x) * shared.GAIN", True),
        ("W = DATA.tolist()\nf = lambda x: sum(w * x for w in W)", False),
        ("W = tuple(DATA)\nf = lambda x: x * W[0]", False),
        ("W = int(DATA[0])\nf = lambda x: x * W + 1", False),
        ("W = [0, 0]\nW[:] = DATA.tolist()\nf = lambda x: x * W[0]", False),
        ("W = {'a': float(DATA[0])}\nf = lambda x: x * W['a']", False),
        ("class C:\n    w = float(DATA[0])\nf = lambda x: x * C.w", False),
        ("f = lambda x, w=tuple(DATA.tolist()): x * w[0]", False),
        ("f = (lambda w: lambda x: x * w)(float(DATA[0]))", False),
        ("p = np.poly1d(DATA)\nf = lambda x: p(x)", False),
        ("f = lambda x: x * f.w\nf.w = DATA[0]", False),
        ("item = DATA.item\nf = lambda x: x * item(0)", False),
        ("g = functools.partial(np.add, DATA[0])\nf = lambda x: g(x)", False),
        ("g = functools.cache(lambda: np.load('w.npy'))\nf = lambda x: x * g()[0]", False),
        ("from numpy import load as get\nf = lambda x: x * get('w.npy')[0]", False),
        ("def f(x):\n    from astropy.io import fits\n    return x * fits.getdata('w')[0]", False),
        ("from . import shared\nshared.GAIN = int(DATA[0])\nf = lambda x: shared.scaled(x)", False),
    ],
)
def test_values_from_outside_count_as_data_unless_they_are_literals(tmp_path, text, is_literal):
    (tmp_path / "shared.py").write_text("GAIN = 2\ndef scaled(x):\n    return x * GAIN\n")
    opening = "import functools\nimport numpy as np\nDATA = np.arange(1, 3)\n"
    (tmp_path / "mine.py").write_text(f"{opening}{text}\n")
    assert reads_only_literals(load_module(tmp_path / "mine.py").f) is is_literal


@pytest.mark.parametrize(
    ("message", "stored"),
    [
        ('File "../a/SECRET/m.py", line 16:', 'File "m.py", line 16:'),
        ('File "/home/Ann SECRET/m.py", line 1', 'File "m.py", line 1'),
        (r'File "..\SECRET\m.py", line 1', 'File "m.py", line 1'),
        ("can't open 'SECRET/w.npy' or 'SECRET/v.npy'", "can't open 'w.npy' or 'v.npy'"),
        ("here/w.txt not found; ../SECRET/k.cl:3:4", "w.txt not found; k.cl:3:4"),
        ("x/y.size, '1/2.5', numpy/plain, 'https://a.org/b/c.html'", None),
    ],
)
def test_a_message_keeps_no_relative_folder(tmp_path, monkeypatch, message, stored):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path)
    assert without_paths(message) == (stored or message)


def test_a_kernel_brings_its_own_file_and_neither_another_kernels_nor_the_reference(tmp_path):
    (tmp_path / "used.cl").write_text("its kernel")
    (tmp_path / "other.cl").write_text("SECRET")
    text = (
        "import kernelmatch as km\nname = 'other.cl'\n"
        "@km.operation(inputs=lambda shape, rng: 'SECRET')\ndef double(x):\n    return 2 * x\n"
        "@km.implementation(double, backend='numpy')\n"
        "def kernel(device):\n    name = 'used.cl'\n    return name\nf = kernel.build\n"
    )
    source = shown_from_file(tmp_path, text)
    assert source.endswith("its kernel") and "SECRET" not in source


def test_a_script_may_hand_its_function_on_before_it_ends(tmp_path):
    body = f"key = 'SECRET'\nGAIN = 2\n{USES_GAIN}found.append(shown(f))\nGAIN = 'SECRET'\n"
    script = f"GAIN = 'SECRET'\nif __name__ == '__main__':\n{textwrap.indent(body, '    ')}"
    (tmp_path / "script.py").write_text(script)
    found = []
    runpy.run_path(tmp_path / "script.py", {"found": found, "shown": shown}, "__main__")
    assert found == [GAIN_ALONE]


def test_a_cell_gives_the_function_alone(monkeypatch):
    text = f"# SECRET\n{USES_GAIN}key = 'SECRET'; g = lambda x: -x  # SECRET\n"
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, text.splitlines(True), "<cell>"))
    exec(compile(text, "<cell>", "exec"), cell := {})
    assert (shown(cell["f"]), shown(cell["g"])) == (USES_GAIN, "lambda x: -x\n")


def test_an_edited_file_is_read_again(tmp_path):
    assert shown_from_file(tmp_path, GAIN_ALONE) == GAIN_ALONE
    edited = GAIN_ALONE.replace("2", "20")
    assert shown_from_file(tmp_path, edited) == edited


def test_a_traceback_has_only_the_code_that_ran(tmp_path):
    (tmp_path / "mine.py").write_text(
        "key = 'SECRET'; f = lambda x: 1 / x  # SECRET\nf(0); key = 'SECRET'  # SECRET\n"
    )
    with pytest.raises(ZeroDivisionError) as caught:
        runpy.run_path(str(tmp_path / "mine.py"))
    lines = describe_error(caught.value)[1].splitlines()
    assert lines[-2:] == ["mine.py, line 2: f(0)", "mine.py, line 1: 1 / x"]


@pytest.mark.slow
def test_neither_the_run_file_nor_the_report_has_an_unused_line(tmp_path):
    """Numba refuses the function, and its message quotes the line above the `def`."""
    (tmp_path / "mine.py").write_text(
        "import numpy as np\ndata = 'SECRET'\n# SECRET\nGAIN = 2  # SECRET\n# SECRET\n"
        "def f(data, order={}): return np.sort(data, kind='stable') * GAIN\n"
    )
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((8, 9), np.float32))
    words = "run mine.py:f --input x.npy --backend numpy --backend numba-cpu --out run.json"
    done = kernelmatch(*words.split(), "--scope=kernel", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    written = [tmp_path / "run.json", *(tmp_path / "run-report").iterdir()]
    assert [
        path.name for path in written if path.is_file() and b"SECRET" in path.read_bytes()
    ] == []
    assert "GAIN = 2" in written[0].read_text()


@pytest.mark.slow
def test_a_function_from_a_script_takes_nothing_of_its_caller(tmp_path):
    (tmp_path / "script.py").write_text(
        "import kernelmatch as km\ndef main():\n    key = 'SECRET'\n    gain = 2  # SECRET\n"
        "    run = km.verify(lambda x: x * gain, backends='numpy', sizes='8x8')  # SECRET\n"
        "    print(run.implementations[0].sources[0].text, end='')\nmain()\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "gain = 2\n\nlambda x: x * gain\n", done.stderr
