"""The border between a caller's program and tercet: what comes in through a call, and what is handed out."""

import inspect
import sys
from annotationlib import Format
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any, NoReturn

from tercet.errors import UnknownOptionError


def public[CallableT: Callable[..., Any]](target: CallableT) -> CallableT:
    """For a function that users call, or a class of such methods and properties.

    A call then works alike under any of the caller's PyTorch settings, and a misspelt keyword gets the nearest name.
    """
    if not isinstance(target, type):
        return _guarded(target)
    for name, member in list(vars(target).items()):
        if name.startswith("_"):
            continue
        if inspect.isfunction(member):
            setattr(target, name, _guarded(member))
        elif isinstance(member, property):
            setattr(target, name, member.getter(_guarded(member.fget)))
    return target


def _guarded(function: Any) -> Any:
    parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()
    keywords = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    takes_options = any(each.kind is each.VAR_KEYWORD for each in parameters)

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        if not takes_options:
            UnknownOptionError.check(named, keywords)
        try:
            with _own_torch_settings():
                return function(*arguments, **named)
        except UnknownOptionError as error:
            if error.option not in named:
                raise
            # The options that refused it do not know this function's own keywords, and one of those may be nearer.
            raise UnknownOptionError(error.option, [*keywords, *error.known]) from None

    return call


def _own_torch_settings() -> AbstractContextManager[None]:
    if "torch" not in sys.modules:  # then nothing has been set, and a reader need not wait for the import
        return nullcontext()
    from tercet.torch_settings import usual_settings

    return usual_settings()


class ReadOnlyList[T](list[T]):
    """Equal to a list and usable as one, but its order, which is that of a model's rows, cannot be changed."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("this list belongs to the model and cannot be changed: use sorted(...) or list(...) for a copy")

    append = extend = insert = pop = remove = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)
