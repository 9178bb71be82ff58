"""Methods by name, as the command and the estimator take them."""

from collections.abc import Mapping
from dataclasses import fields
from pkgutil import resolve_name
from typing import Any, get_args, get_type_hints

from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.methods.adaptive import CAT, IAAT, MMA, A3TPlus
from sparring.methods.base import Method
from sparring.methods.basic import A3T, AT, NFGSM, Bilateral, Standard
from sparring.methods.free import VILLA, FreeLB
from sparring.methods.provable import IBP
from sparring.methods.regularised import MART, TRADES
from sparring.methods.stepwise import LASAT, DynamicAT

METHODS: dict[str, type[Method]] = {
    "standard": Standard,
    "at": AT,
    "a3t": A3T,
    "a3t+": A3TPlus,
    "trades": TRADES,
    "mart": MART,
    "mma": MMA,
    "iaat": IAAT,
    "cat": CAT,
    "villa": VILLA,
    "freelb": FreeLB,
    "n-fgsm": NFGSM,
    "bilateral": Bilateral,
    "dynamic": DynamicAT,
    "las-at": LASAT,
    "ibp": IBP,
}


def method_class(name: str) -> type[Method]:
    """A built-in method, or one's own as "module:Class"."""
    if ":" not in name:
        if name not in METHODS:
            raise unknown("method", name, METHODS)
        return METHODS[name]
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Cannot import the method {name!r}: {first_line(error)}. Is it on PYTHONPATH?") from error
    require(isinstance(found, type) and issubclass(found, Method), f"{name!r} is not a subclass of sparring.Method.")
    return found


def name_of(method: Method) -> str:
    own = f"{type(method).__module__}:{type(method).__qualname__}"
    return next((name for name, kind in METHODS.items() if type(method) is kind), own)


def make_method(method: Method | str, options: Mapping[str, Any] | None = None) -> Method:
    """The method of that name. Option values may be text, as they come from a command line."""
    if isinstance(method, Method):
        return method
    require(isinstance(method, str), f"method must be a name such as 'a3t' or an instance such as A3T(), not {method}.")
    kind = method_class(method)
    values = {}
    known = [option.name for option in fields(kind)]
    for key, value in (options or {}).items():
        name = key.replace("-", "_")
        if name not in known:
            raise unknown(f"option of {method}", key, known)
        values[name] = _parsed(name, value, get_type_hints(kind)[name]) if isinstance(value, str) else value
    return kind(**values)


def _parsed(name: str, text: str, hint: Any) -> Any:
    kind = next(iter(get_args(hint)), hint)
    try:
        return {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError) as error:
        wanted = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
        raise UsageError(f"The method's option {name} must be {wanted}, not {text!r}.") from error
