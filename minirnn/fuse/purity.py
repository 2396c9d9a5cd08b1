"""Tells whether a step changes anything, without a list of the ways in which it might.

A `Snapshot` finds every object that the cell can reach: through its attributes, and through the variables that its
code names. If they are all as they were after a step, then each later step starts from the same place and does the
same, so one traced step can stand for them all. A snapshot only reads. It never has to put anything back.
"""

import dis
import functools
import gc
import itertools
import operator
import pickle
import random
import sys
import zlib
from collections import deque
from collections.abc import Container, Iterator, Sequence
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Self

import numpy as np

from minirnn.autograd.tensor import Tensor
from minirnn.kernels.interface import Array

LONG = 256  # a longer container's items are compared, but not looked into
MOST_OBJECTS = 10_000  # the nearest are taken
MOST_SETTINGS = 1000  # references that are compared on every call
UNCHANGING = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, CodeType)
CONTAINERS = (dict, list, tuple, set, frozenset, deque)
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)
CHANGES = "changes its own attributes, or something else that outlives the step"

_never_the_same = itertools.count()

Namespace = dict[str, object]  # a module's variables
Variable = tuple[Namespace, str]


class Reach:
    """The objects and the global variables that a cell can reach, nearest first."""

    def __init__(self, cell: object) -> None:
        self.package = type(cell).__module__.partition(".")[0]
        self.objects: dict[int, object] = {}
        self.variables: dict[tuple[int, str], Variable] = {}
        self.modules: list[Namespace] = []
        self.names: set[str] = set()  # in the code met so far
        self.packages: set[str] = set()  # that the modules, classes and functions came from
        self.pending = deque([cell])
        while self.pending and len(self.objects) < MOST_OBJECTS:
            self.visit(self.pending.popleft())
            if not self.pending:  # of a module, only what the code names: `random` and `rand` in np.random.rand
                for module, name in itertools.product(self.modules, self.names):
                    self.visit_variable(module, name)

    def visit(self, thing: object) -> None:
        if isinstance(thing, (*UNCHANGING, FrameType, KnownPure)) or id(thing) in self.objects:
            return
        if isinstance(thing, ModuleType):
            self.visit_module(vars(thing))
        elif type(thing) is dict and "__builtins__" in thing:
            self.visit_module(thing)
        elif isinstance(thing, FunctionType):
            self.visit_function(thing)
        elif isinstance(thing, type):
            self.visit_class(thing)
        else:
            getattr(thing, "__dict__", None)  # Python makes it on first use, which would look like a change
            self.objects[id(thing)] = thing
            parts = [] if isinstance(thing, Tensor) else gc.get_referents(thing)
            if len(parts) <= LONG:
                self.pending += parts

    def visit_module(self, module: Namespace) -> None:
        package = str(module.get("__name__")).partition(".")[0]
        self.packages.add(package)
        if package != "minirnn" and not any(module is known for known in self.modules):
            self.modules.append(module)

    def visit_variable(self, module: Namespace, name: str) -> None:
        if (id(module), name) not in self.variables:
            self.variables[id(module), name] = module, name
            self.pending.append(module.get(name))

    def visit_function(self, function: FunctionType) -> None:
        self.objects[id(function)] = function
        self.pending += function.__closure__ or ()  # a library's decorator holds the user's function there
        if self.is_library(function.__globals__.get("__name__")):
            return
        self.pending += [function.__defaults__, function.__kwdefaults__, vars(function)]
        for operation, name in _names_in(function.__code__):
            self.names.add(name)
            if operation.endswith("_GLOBAL"):
                self.visit_variable(function.__globals__, name)
            elif operation == "IMPORT_NAME":
                self.pending += [sys.modules.get(name), sys.modules.get(name.partition(".")[0])]

    def visit_class(self, cls: type) -> None:
        if self.is_library(cls.__module__):
            return
        (attributes,) = gc.get_referents(vars(cls))  # the dict behind the read-only view
        self.objects |= {id(cls): cls, id(attributes): attributes}
        has_run = {"__init__"} if hasattr(cls, "forward") else set()
        self.pending += [value for name, value in attributes.items() if name not in has_run]
        self.pending += cls.__bases__

    def is_library(self, module_name: object) -> bool:
        """A library's objects are looked into, but its code is not: that would lead everywhere."""
        package = str(module_name).partition(".")[0]
        self.packages.add(package)
        if package == "minirnn" or package in sys.stdlib_module_names:
            return True
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package != self.package and ("site-packages" in file or "dist-packages" in file)


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> list[tuple[str, str]]:
    """Each name that the code uses, its lambdas' too, with the instruction that uses it."""
    names = [(i.opname, i.argval) for i in dis.get_instructions(code) if i.opcode in dis.hasname]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _names_in(constant)
    return names


class Checksum:
    """A file to pickle into, of which only a checksum is left."""

    value = 0

    def write(self, data: bytes) -> None:
        self.value = zlib.crc32(pickle.PickleBuffer(data).raw(), self.value)


class ShallowPickler(pickle.Pickler):
    """Pickles one object. Any of the others that it refers to is written as its id."""

    def __init__(self, file: Checksum, thing: object, others: Container[int]) -> None:
        super().__init__(file, protocol=5)
        self.thing = thing
        self.others = others

    def persistent_id(self, part: object) -> int | None:
        is_other = id(part) in self.others or isinstance(part, FunctionType | type)
        return id(part) if is_other and part is not self.thing else None


def _checksum(thing: object, others: Container[int]) -> int:
    """Of what an object holds besides references: an array's numbers, a generator's state, an iterator's place."""
    if type(thing) in CONTAINERS or isinstance(thing, FunctionType | type):
        return 0
    checksum = Checksum()
    if isinstance(thing, Tensor):
        thing = thing.array
        checksum.value = id(thing) % 2**32  # to assign `.data` is a change, even if the numbers are the same this time
    try:
        ShallowPickler(checksum, thing, others).dump(thing)
    except Exception:  # it has no state to give, as a lock or a file has none
        if type(thing).__module__ == "itertools" and type(thing).__repr__ is object.__repr__:
            return next(_never_the_same)  # from Python 3.14, a `cycle` hides its place, so it may always have moved
        return hash(repr(thing)) if isinstance(thing, Iterator) else 0
    return checksum.value


class Snapshot:
    """How everything that a cell can reach stands now."""

    def __init__(self, cell: object) -> None:
        reach = Reach(cell)
        self.objects = reach.objects
        self.uses_other_packages = not reach.packages <= {"minirnn", "builtins", "math", reach.package}
        self.variables = list(reach.variables.values())
        self.checksums = self.take_checksums()
        self.holders = [thing for thing in self.objects.values() if not isinstance(thing, Tensor | FunctionType | type)]
        self.references = _references(self.holders, self.variables)

    def take_checksums(self) -> list[int]:
        return [_checksum(thing, self.objects) for thing in self.objects.values()]

    def change(self) -> str | None:
        """What has happened since, to finish the sentence "The cell ...". None if nothing has."""
        pairs = zip(self.objects.values(), self.checksums, self.take_checksums(), strict=True)
        changed = [thing for thing, before, after in pairs if before != after]
        if any(isinstance(thing, GENERATORS) for thing in changed):
            return "draws random numbers from Python or NumPy"
        if changed or not _identical(_references(self.holders, self.variables), self.references):
            return CHANGES
        return None


class Settings:
    """The part of a snapshot that is quick enough to compare on every call: what might switch a side effect on.

    That is what each attribute and variable refers to, and the value of any array of one element.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.cell = snapshot.holders[0]
        self.holders = []
        room = MOST_SETTINGS
        for thing in sorted(snapshot.holders, key=_is_data):
            size = 1 + len(gc.get_referents(thing))
            if size <= min(room, LONG):
                self.holders.append(thing)
                room -= size
        self.variables = [(module, name) for module, name in snapshot.variables if name in module]
        self.references = _references(self.holders, self.variables)
        arrays = [thing for thing in snapshot.objects.values() if isinstance(thing, Tensor | np.ndarray)]
        self.flags = [x for x in arrays if _array_of(x).size == 1 and not getattr(x, "requires_grad", False)]
        self.values = self.flag_values()

    def flag_values(self) -> list[bytes]:
        return [_array_of(flag).tobytes() for flag in self.flags]

    def are_unchanged(self, but_for_tensors: bool = False) -> bool:
        """A new tensor in an old one's place, such as each batch's own mask, need not count as a change."""
        references = _references(self.holders, self.variables)
        if self.flags and self.flag_values() != self.values:
            return False
        if _identical(references, self.references):
            return True
        if not but_for_tensors or len(references) != len(self.references):
            return False
        replaced = [pair for pair in zip(references, self.references, strict=True) if pair[0] is not pair[1]]
        if not all(isinstance(x, Tensor) and x.numel() > 1 for pair in replaced for x in pair):
            return False
        self.references = references
        return True


class KnownPure(dict[tuple[int, bool, bool], Settings | None]):
    """The settings under which a layer's cells were found pure: by the cell's number, `training` and the grad mode."""

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()  # a copy of the layer has other cells


def _is_data(thing: object) -> bool:
    """A switch is more often an attribute or a dict's value, so those come first."""
    return isinstance(thing, list | tuple | set | frozenset | deque)


def _array_of(x: Tensor | Array) -> Array:
    return x.array if isinstance(x, Tensor) else x


def _references(holders: Sequence[object], variables: Sequence[Variable]) -> list[object]:
    return gc.get_referents(*holders) + [module.get(name) for module, name in variables]


def _identical(these: Sequence[object], those: Sequence[object]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))
