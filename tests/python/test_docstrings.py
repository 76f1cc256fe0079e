"""Every public callable has a docstring, which has an entry for each parameter."""

import importlib
import inspect
import pkgutil
import re

import pytest

import voxact

LEFT_OUT = {"voxact.spconv.pytorch.quantization"}  # Importing it is an error.
MODULES = ["voxact"] + [
    module.name
    for module in pkgutil.walk_packages(voxact.__path__, "voxact.")
    if "._" not in module.name and module.name not in LEFT_OUT
]
# Only torch calls these.
TORCHS_HOOKS = {"extra_repr"}


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "voxact"


def parameters(function):
    """Those of an inherited constructor count too, but for its catch-alls."""
    return {
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", "cls", "_cls")
        and (is_ours(function) or "VAR" not in parameter.kind.name)
    }


def entries(docstring, headings):
    sections = re.findall(rf"^(?:{headings}):\n((?:    .*\n?|\n)*)", docstring, re.MULTILINE)
    return set(re.findall(r"^    \**(\w+): \S", "".join(sections), re.MULTILINE))


def fault_of(docstring, function):
    if not docstring:
        return "has no docstring"
    names, text = parameters(function) if function else set(), inspect.cleandoc(docstring)
    if missing := names - entries(text, "Args|Attributes"):
        return f"does not document {', '.join(sorted(missing))}"
    # Torch's constructors differ between its versions.
    if is_ours(function) and (unknown := entries(text, "Args") - names):
        return f"has no parameter {', '.join(sorted(unknown))}"
    return None


def constructor(kind):
    made = kind.__new__ if issubclass(kind, tuple) else kind.__init__
    return made if inspect.isfunction(made) else None


def callables(name, thing):
    """Each one's name, docstring, and the function whose parameters it must document."""
    if not inspect.isclass(thing):
        yield name, thing.__doc__, thing
        return
    yield name, vars(thing).get("__doc__"), constructor(thing)
    for base in filter(is_ours, thing.__mro__):
        for key, member in vars(base).items():
            if (
                key.startswith("_")
                or key in TORCHS_HOOKS
                or inspect.getattr_static(thing, key) is not member
            ):
                continue
            function = getattr(member, "__func__", member)
            if inspect.isfunction(function):
                yield f"{name}.{key}", function.__doc__, function


def public(module):
    own = [
        name for name, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__
    ]
    names = [name for name in getattr(module, "__all__", own) if not name.startswith("_")]
    things = [(name, getattr(module, name)) for name in names]
    return [(name, thing) for name, thing in things if callable(thing) and is_ours(thing)]


def faults_in(name, thing):
    found = ((where, fault_of(*rest)) for where, *rest in callables(name, thing))
    return [f"{where} {fault}" for where, fault in found if fault]


@pytest.mark.parametrize("module", MODULES)
def test_public_callables_document_their_parameters(module):
    things = public(importlib.import_module(module))
    assert [fault for thing in things for fault in faults_in(*thing)] == []


def test_the_check_sees_what_is_missing():
    class Layer:
        """Summary.

        Args:
            width: The channels.
        """

        def __init__(self, width, depth):
            pass

        def forward(self, x):
            pass

        def reset(self):
            """Summary.

            Args:
                seed: A number.
            """

    Layer.__module__ = Layer.reset.__module__ = "voxact.nn"
    assert faults_in("Layer", Layer) == [
        "Layer does not document depth",
        "Layer.forward has no docstring",
        "Layer.reset has no parameter seed",
    ]
