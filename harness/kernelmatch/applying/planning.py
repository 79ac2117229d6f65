"""Turn a request into a dispatcher with its jobs. `km.apply` and the command both start here."""

from collections.abc import Callable, Mapping

from kernelmatch.applying.dispatcher import Dispatcher, plan_with_notes
from kernelmatch.applying.function_dispatcher import FunctionDispatcher
from kernelmatch.applying.implementation_choice import ImplementationPreference
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.functions.loading import Function
from kernelmatch.functions.user_arguments import UserArguments
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.results.tuned_configurations import tuned_configurations_of


def plan_apply(
    catalog: Catalog,
    operation: str,
    functions: Mapping[PlainFunction, Function],
    user: UserArguments,
    preference: ImplementationPreference,
    tolerance: StatedTolerance | None,
    notes: list[str],
    download: Callable[[], UserArguments] | None = None,
) -> Dispatcher:
    """Return the dispatcher for the named operation or chain, whose plain `functions` are loaded.

    Where `user` holds placeholders for arrays on a device, `download` returns the real values.
    """
    if preference.run is not None:
        tuned = catalog.with_tuned(tuned_configurations_of(preference.run))
        notes += tuned.notes[len(catalog.notes) :]
        catalog = tuned
    if functions:
        return FunctionDispatcher(catalog, functions, user, preference, tolerance, notes, download)
    requested = catalog.operation(operation)
    plan = plan_with_notes(catalog, requested, user.inputs, user.settings, user.nodata, notes)
    return Dispatcher(catalog, plan, preference)
