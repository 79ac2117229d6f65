"""A function of dicts and objects is a flat function to the harness, and `km.apply` takes it."""

import copy
import inspect
import pickle
from collections import OrderedDict, defaultdict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from stateful_functions import (
    Buffers,
    Logbook,
    Particles,
    Rod,
    drift,
    extremes,
    layers,
    make_state,
    react,
)

import kernelmatch as km
from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.structure import Flattener, is_container
from kernelmatch.functions import wrapping
from kernelmatch.functions.flattening import flatten_call
from kernelmatch.functions.straight_code import as_straight_code
from kernelmatch.workloads.run_options import selection_from_options

RNG = np.random.default_rng(0)
X, Y = RNG.random((2, 40))


def flattened(function, *args, **kwargs):
    return flatten_call("f", function, args, kwargs)


def leaves_of(value):
    flattener = Flattener(lambda item: not is_container(item), lambda leaf: False)
    flattener.add(value, "it")
    return flattener.leaves


def assert_same(got, wanted):
    got, wanted = leaves_of(got), leaves_of(wanted)
    assert list(got) == list(wanted)
    for name, leaf in wanted.items():
        assert type(got[name]) is type(leaf), name
        assert got[name] == (leaf if isinstance(leaf, str) else pytest.approx(leaf)), name


def test_leaves_have_readable_names_and_numbers_are_arguments():
    call = flattened(react, *make_state(8))
    assert str(inspect.signature(call.function)) == (
        "(state_fields_u, state_fields_v, state_decay, *, material_conductivity=0.2)"
    )
    assert str(inspect.signature(flattened(Rod(8).step).function)) == (
        "(self_u, self_material_conductivity, self_t, self_dt)"
    )


@pytest.mark.parametrize(
    "args", [(X, 2), (X, (3, 3)), (X, [[1, 2], [3, 4]]), ([X, Y], 1), ((X, Y), 1)]
)
def test_a_call_without_structure_keeps_its_function(args):
    def function(x, other):
        return x

    assert flattened(function, *args).function is function


def test_another_function_can_take_the_place_of_the_users():
    call = flattened(Rod(8).step)
    assert call.function(*call.args)[1] == 0.125

    def twice(rod):
        Rod.step(rod)
        Rod.step(rod)

    other = replace(pickle.loads(pickle.dumps(call.function)), function=twice)
    assert isinstance(other, FlatFunction)
    assert other(*call.args)[1] == 0.25


class Symbol:
    """Stands for an array or a number, as a tracer's values do."""

    def __init__(self, text):
        self.text = text

    def __array__(self):
        raise TypeError("it has no values")

    def __add__(self, other):
        return Symbol(f"({self.text}+{other.text})")

    def __mul__(self, other):
        return Symbol(f"({self.text}*{other.text})")

    def __iadd__(self, other):
        self.text = (self + other).text
        return self


def test_leaves_need_not_be_numpy_arrays():
    call = flattened(react, *make_state(8))
    call.function(*call.args)
    names = call.function.positional
    results = call.function(*map(Symbol, names), material_conductivity=Symbol("k"))
    assert [result.text for result in results] == [
        "(state_fields_u+(k*state_fields_v))",
        "(state_fields_v*state_decay)",
        "state_decay",
    ]


def test_an_array_in_two_places_stays_one():
    def function(state, x):
        state["a"] += 1
        return state["b"][0] + x

    shared = X.copy()
    assert flattened(function, {"a": shared, "b": [shared]}, shared).function.positional == ("x",)
    total, updated = km.apply(function, {"a": shared, "b": [shared]}, shared)
    np.testing.assert_allclose(total, 2 * (X + 1))
    np.testing.assert_allclose([updated, shared], [X + 1, X])


def test_an_object_and_an_example_that_share_an_array_travel_together():
    rod = Rod(8)
    inputs = pickle.loads(
        pickle.dumps(selection_from_options([rod.step], {"inputs": rod.u}).inputs)
    )
    assert inputs[0].u is inputs[1]


def cyclic():
    parent = SimpleNamespace(x=X.copy(), table=OrderedDict(gain=2.0), seen=defaultdict(int))
    parent.child = SimpleNamespace(parent=parent)
    return parent


def through_child(parent):
    parent.child.parent.x = parent.x * parent.table["gain"]
    parent.seen["calls"] += 1
    del parent.table


CALLS = {
    "nested dict": (react, lambda: make_state(30)),
    "method": (Rod.step, lambda: (Rod(30),)),
    "even swaps": (Buffers.advance, lambda: (Buffers(30), 4)),
    "odd swaps": (Buffers.advance, lambda: (Buffers(30), 3)),
    "growing list": (Logbook.decay, lambda: (Logbook(X.copy(), [1.0]), 3)),
}


@pytest.mark.parametrize(("function", "make"), CALLS.values(), ids=CALLS)
def test_apply_returns_all_that_the_function_changes_and_leaves_the_objects(function, make):
    given, changed = make(), make()
    results = km.apply(function, *given)
    function(*changed)
    assert_same(given, make())
    results, before = results if isinstance(results, tuple) else (results,), leaves_of(given)
    numbers = np.concatenate([np.ravel(result) for result in results])
    for name, leaf in leaves_of(changed).items():
        if not np.array_equal(leaf, before.get(name)):
            assert np.isin(leaf, numbers).all(), name


def test_apply_follows_cycles_and_deletions():
    parent = cyclic()
    doubled, calls = km.apply(through_child, parent)
    assert (calls, parent.seen, hasattr(parent, "table")) == (1, {}, True)
    np.testing.assert_allclose(doubled, 2 * X)


def test_apply_returns_a_tuple_with_updated_inputs_last():
    (state,), before = make_state(30), make_state(30)[0]["fields"]
    u = state["fields"]["u"]
    v, decay, updated = km.apply(react, state, material_conductivity=2.0)
    assert state["fields"]["u"] is u and decay == 0.5
    np.testing.assert_allclose([v, updated], [before["v"] / 2, before["u"] + 2 * before["v"]])


def test_results_may_be_objects_and_nested():
    position, velocity, energy = km.apply(drift, Particles(X, Y), 0.5)
    np.testing.assert_allclose([position, velocity], [X + 0.5 * Y, -Y])
    assert energy == pytest.approx((Y**2).sum())
    low, half, wave = km.apply(extremes, X)
    np.testing.assert_allclose([half, wave], [X / 2, np.exp(1j * X)])
    assert low == X.min()


def test_a_list_is_a_stack_only_if_its_arrays_have_one_shape():
    x, weights = RNG.random((5, 6)), [RNG.random((6, 7)), RNG.random((7, 2))]
    np.testing.assert_allclose(km.apply(layers, x, weights), layers(x, weights))
    frames = [*RNG.random((3, 5, 6))]
    np.testing.assert_allclose(km.apply(lambda stack: stack.sum(axis=0), frames), sum(frames))


def test_a_swap_is_a_result_at_any_step_count():
    call = flattened(Buffers(8).advance, 2)
    now, spare, _ = call.args
    assert len(call.function(now.copy(), spare.copy(), 2)) == 2
    after_one, _ = call.function(now.copy(), spare.copy(), 1)
    np.testing.assert_allclose(after_one, 0.5 * (now + np.roll(now, 1)))


def test_an_assignment_that_the_examples_did_not_show_is_refused():
    def function(state, is_saved):
        state["x"] = state["x"] + 1
        if is_saved:
            state["saved"] = state["x"]

    flat = flattened(function, {"x": X, "saved": Y}, False).function
    flat(X, Y, False)
    with pytest.raises(km.KernelmatchError, match="assigns to state_saved here"):
        flat(X, Y, True)
    straight = as_straight_code(flat, flat.positional, function, False, has_checks=True)
    with pytest.raises(km.KernelmatchError, match="assigns to other attributes or items"):
        straight(X, Y, True)


def test_what_copies_would_unlink_is_refused_only_if_it_is_changed():
    def add(state):
        state["inner"] += 1
        return state["whole"].sum()

    whole = X.copy()
    state = {"whole": whole, "inner": whole[1:-1]}
    with pytest.raises(km.KernelmatchError, match="state_whole and state_inner share memory"):
        km.apply(add, state)
    assert km.apply(lambda state: state["inner"].sum(), state) == pytest.approx(X[1:-1].sum())

    def grow(model):
        model.x = model.rate()

    model = SimpleNamespace(x=X)
    model.rate = lambda: 2 * model.x
    with pytest.raises(km.KernelmatchError, match="model_rate is a function that holds on"):
        km.apply(grow, model)


def test_text_that_is_assigned_is_no_result():
    def finish(state):
        state["x"] = 2 * state["x"]
        state["status"] = "done"

    np.testing.assert_array_equal(km.apply(finish, {"x": X, "status": "new"}), 2 * X)


@pytest.mark.slow
def test_a_port_takes_objects_and_is_reused_for_others():
    for n in (30, 30, 50):
        got = km.apply(react, *make_state(n), implementation="numba-cpu/ported")
        assert_same(got, km.apply(react, *make_state(n)))


@pytest.mark.slow
def test_a_bound_method_is_verified_on_what_it_rebinds():
    rod = Rod(50)
    before = copy.deepcopy(rod)
    run = km.verify(rod.step, backends="numpy", vary={"self_dt": [0.5, 2.0]})
    assert [(case.variant, case.status) for case in run.cases] == [
        ("self_dt=0.5", "ok"),
        ("self_dt=2.0", "ok"),
    ]
    workload = run.workloads[0]
    assert [array.name for array in workload.inputs] == ["self_u"]
    assert [array.shape for array in (workload.output, *workload.other_results)] == [(50,), ()]
    assert_same(rod, before)


def snapshots(state, steps):
    frames = []
    for _ in range(steps):
        state["x"] = state["x"] / 2
        frames.append(state["x"] + 1)
    return {"frames": frames, "steps": steps}


@pytest.mark.parametrize("binds_methods", [False, True])
@pytest.mark.parametrize(
    ("function", "make"),
    [*CALLS.values(), (through_child, lambda: (cyclic(),)), (snapshots, lambda: ({"x": X}, 2))],
)
def test_straight_code_gives_what_the_flat_function_does(function, make, binds_methods):
    call = flattened(function, *make())
    flat = call.function
    flat(*copy.deepcopy(call.args))
    names = [*flat.positional, *flat.keyword_only]
    straight = as_straight_code(flat, names, function, binds_methods, has_checks=True)
    for steps in (1, 2, 3):
        given = dict(zip(flat.positional, call.args, strict=True)) | flat.defaults
        given |= {"steps": steps} if "steps" in given else {}
        assert_same(straight(**copy.deepcopy(given)), flat(**copy.deepcopy(given)))


def tick(clock):
    clock["x"] = clock["x"] + (clock["t"] if clock["count"] < 2 else -1.0)
    clock["t"] += 0.5
    clock["count"] += 1


@pytest.mark.slow
def test_a_port_is_not_written_again_for_a_clock_that_the_function_advances(monkeypatch):
    traced = []
    generate_ports = wrapping.generate_ports
    monkeypatch.setattr(
        wrapping, "generate_ports", lambda *args: traced.append(args) or generate_ports(*args)
    )
    got, wanted = ({"x": X, "t": 1.0, "count": 0} for _ in range(2))
    for _ in range(4):
        x, t, count = km.apply(tick, got, implementation="numba-cpu/ported")
        got = {"x": x, "t": float(t), "count": int(count)}
        tick(wanted)
        assert_same(got, wanted)
    assert len(traced) <= 2  # A port may hold for only one side of the condition.


def test_a_function_or_a_record_among_the_examples_is_a_constant():
    def euler(slope, y, settings, dt, options):
        return y + dt * settings["gain"] * slope(y) * len(options["mode"])

    settings = np.array((2.0,), [("gain", float)])[()]
    call = flattened(euler, np.cos, X, settings, 0.1, {"mode": "on"})
    assert str(inspect.signature(call.function)) == "(y, dt)"
    assert_same(call.function(*call.args), euler(np.cos, X, settings, 0.1, {"mode": "on"}))
