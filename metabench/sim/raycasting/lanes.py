"""SIMD vectors for compiled code: eight float32, int32 or bool lanes, with Python's operators.

A geom covers rows of about ten pixels, and LLVM leaves loops as short as those unvectorized. These
vectors compile to whatever the CPU has, and each lane is rounded exactly as a scalar would be.
A scalar beside a vector is converted to its type, and copied to all lanes.
"""

# mypy: disable-error-code="misc, untyped-decorator"

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
SOURCE = inspect.getsource(sys.modules[__name__])
"""Part of the cache key of every kernel that uses an intrinsic from here."""


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, LANES))


_FLOATS, _INTS, _BOOLS = map(_Lanes, (types.float32, types.int32, types.boolean))
_INDEX = ir.IntType(32)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    indices = ir.Constant(ir.VectorType(_INDEX, len(order)), order)
    return builder.shuffle_vector(vector, vector, indices)


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: _Lanes) -> Any:
    """`value`, of the type `given`, as lanes."""
    if isinstance(given, _Lanes):
        return value
    blank = ir.Constant(context.get_value_type(kind), None)
    scalar = context.cast(builder, value, given, kind.dtype)
    return _shuffle(builder, builder.insert_element(blank, scalar, _INDEX(0)), [0] * LANES)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    """A pointer to a `kind` at `array[index]`, which are the first two arguments."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), kind.as_pointer())


def _define(function: Callable[..., Any], instruction: str, comparison: str = "") -> None:
    """Give an operator an LLVM instruction, or a comparison of floats."""

    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        kind = a if isinstance(a, _Lanes) else b

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            x, y = (
                _spread(context, builder, v, t, kind)
                for v, t in zip(arguments, (a, b), strict=True)
            )
            if comparison:
                return builder.fcmp_ordered(comparison, x, y)
            return getattr(builder, "f" * (kind is _FLOATS) + instruction)(x, y)

        return (_BOOLS if comparison else kind)(a, b), generate

    @overload(function, jit_options={"forceinline": True})
    def choose(a, b):  # type: ignore[no-untyped-def]
        return (
            (lambda a, b: apply(a, b)) if isinstance(a, _Lanes) or isinstance(b, _Lanes) else None
        )


for _function, _instruction in {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.truediv: "div",
    operator.and_: "and_",
    operator.or_: "or_",
    operator.lshift: "shl",
    operator.rshift: "lshr",
}.items():
    _define(_function, _instruction)
for _function, _sign in {operator.lt: "<", operator.le: "<=", operator.gt: ">"}.items():
    _define(_function, "", _sign)


@intrinsic
def where(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    """Like `np.where`, also for scalars alone. Two scalars are chosen between as float32."""
    vectors = [each for each in (a, b) if isinstance(each, _Lanes)]
    kind = vectors[0] if vectors else _FLOATS if condition is _BOOLS else types.float32

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments[1:], (a, b), strict=True)
        if isinstance(kind, _Lanes):
            return builder.select(
                arguments[0], *(_spread(context, builder, *p, kind) for p in pairs)
            )
        return builder.select(arguments[0], *(context.cast(builder, *p, kind) for p in pairs))

    return kind(condition, a, b), generate


@intrinsic
def sqrt(typing: Any, values: Any) -> Any:
    """NaN where a lane is negative."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(arguments[0].type, [arguments[0].type])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32")
        return builder.call(function, arguments)

    return _FLOATS(_FLOATS), generate


@intrinsic
def truncate(typing: Any, values: Any) -> Any:
    """Floats as integers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fptosi(arguments[0], context.get_value_type(_INTS))

    return _INTS(_FLOATS), generate


@intrinsic
def count(typing: Any) -> Any:
    """The floats 0, 1, 2 and so on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(_FLOATS), list(map(float, range(LANES))))

    return _FLOATS(), generate


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """`array[index : index + LANES]` of a contiguous array of float32, int32 or bytes."""
    kind = _FLOATS if array.dtype == types.float32 else _INTS

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(array.dtype), LANES)
        values = builder.load(_address(context, builder, signature, arguments, stored), align=1)
        return builder.zext(values, context.get_value_type(kind))

    return kind(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, values: Any) -> Any:
    """The inverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        stored = ir.VectorType(context.get_value_type(array.dtype), LANES)
        address = _address(context, builder, signature, arguments, stored)
        builder.store(builder.trunc(arguments[2], stored), address, align=1)

    return types.none(array, types.intp, values), generate


@intrinsic
def store_triples(typing: Any, array: Any, index: Any, values: Any) -> Any:
    """Put the three lowest bytes of each integer into a contiguous array of bytes, little-endian."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        whole = builder.bitcast(arguments[2], ir.VectorType(ir.IntType(8), 4 * LANES))
        kept = _shuffle(builder, whole, [byte for byte in range(4 * LANES) if byte % 4 < 3])
        builder.store(kept, _address(context, builder, signature, arguments, kept.type), align=1)

    return types.none(array, types.intp, _INTS), generate
