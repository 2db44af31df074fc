"""Addresses that are surely wrong, and those whose arithmetic may overflow."""

from collections.abc import Iterator
from functools import cache

from ..source.checks.problem import Problem
from ..source.checks.resolving import Step
from ..source.syntax import TYPE_BITS, Address, Constant, Displaced, Instruction, Name, Operand, Variable, names_in
from .flow import Flow, Register

_DEPTH = 8  # how many instructions back a value is followed
_ANY = 2**32 - 1
_LARGEST = {"%tid": 1023, "%ntid": 1024, "%laneid": 31, "%warpid": 63, "%cluster_ctarank": 15, "%cluster_nctarank": 16}
_BLOCK_INDICES = ("%ctaid", "%nctaid", "%clusterid", "%nclusterid")


def _access_width(step: Step) -> int:
    """In bytes, or 0 if it is not plain from the instruction."""
    each, chosen = step.instruction, step.candidates[0][0].chosen if step.candidates else {}
    if each.opcode in ("ld", "ldu", "st", "atom", "red") and "T" in chosen:
        return TYPE_BITS[chosen["T"]] // 8 * int(chosen.get("V", "v1")[1])
    if each.opcode == "cp" and {"ca", "cg"}.intersection(each.modifiers) and step.candidates:
        return getattr(each.operands[2], "value", 0) if getattr(each.operands[2], "value", 0) in (4, 8, 16) else 0
    return {"ldmatrix": 16, "stmatrix": 16, "mbarrier": 8}.get(each.opcode, 0)


def _source(flow: Flow, index: int, operand: Operand | None) -> tuple[int, Instruction] | None:
    """The step that made an operand's value."""
    register = flow.register(index, operand)
    writer = flow.only_writer(index, register) if register else None
    if writer is None or not flow.steps[writer].candidates or len(flow.writes[writer]) > 1:
        return None
    return writer, flow.steps[writer].instruction


def _constant_place(
    flow: Flow, index: int, operand: Operand | None, depth: int = _DEPTH
) -> tuple[Variable, int] | None:
    """The variable and offset that an operand surely points at."""
    if isinstance(operand, Address) and operand.indexed:
        return None
    if isinstance(operand, Address | Displaced):
        place = _constant_place(flow, index, operand.base, depth)
        scale = place[0].element_bytes if place and isinstance(operand, Displaced) and operand.indexed else 1
        return place and (place[0], place[1] + scale * operand.displacement)
    variable = flow.steps[index].variable(operand) if isinstance(operand, Name) else None
    if variable and variable.space != "reg":
        return variable, 0
    if not depth or not (source := _source(flow, index, operand)):
        return None
    writer, each = source
    step = each.operands[-1]
    if each.opcode == "mov" or (each.opcode == "add" and isinstance(step, Constant) and abs(step.value) < 2**31):
        place = _constant_place(flow, writer, each.operands[1], depth - 1)
        return place and (place[0], place[1] + (int(step.value) if isinstance(step, Constant) else 0))
    return None


def wrong_accesses(flow: Flow) -> Iterator[Problem]:
    for i, step in flow.reachable_steps():
        each, width = step.instruction, _access_width(step)
        address = next((operand for operand in each.operands if isinstance(operand, Address)), None)
        if not width or not address or not (place := _constant_place(flow, i, address)):
            continue
        variable, offset = place
        what = f"{width} bytes at offset {offset} of {variable.name}"
        is_outside = offset < 0 or (variable.nbytes and offset + width > variable.nbytes)
        if is_outside and variable.space == "param":
            yield Problem(address.at, "E401", f"{what} lie outside the parameter, which has {variable.nbytes}")
        elif is_outside and variable.space == "shared":
            yield Problem(
                address.at,
                "E403",
                f"{what} lie outside the array" + f", which has {variable.nbytes}" * bool(variable.nbytes),
            )
        elif offset % (width if variable.space == "shared" else min(width, variable.alignment)):
            yield Problem(address.at, "E404", f"{what} are not aligned to {width}")


class _Products:
    """Follows 32-bit values back, to find products that can overflow."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._largest = cache(self._largest_result)

    def overflowing(self, index: int, operand: Operand, by_constants: bool, depth: int = 3) -> Instruction | None:
        """The product that a value is, or is a sum of. A multiple of a block's index is an index, and so is exempt."""
        if not depth or not (source := _source(self._flow, index, operand)):
            return None
        writer, each = source
        factors = each.operands[1:3]
        if each.opcode == "shl" or (each.opcode in ("mul", "mad") and "lo" in each.modifiers):
            is_constant = each.opcode == "shl" or any(isinstance(factor, Constant) for factor in factors)
            is_index = not is_constant and any(self._is_block_index(writer, factor) for factor in factors)
            can_overflow = self._largest(writer, _DEPTH) > _ANY
            return each if can_overflow and not is_index and (by_constants or not is_constant) else None
        terms = factors if each.opcode in ("add", "mov") else ()
        return next(filter(None, (self.overflowing(writer, term, by_constants, depth - 1) for term in terms)), None)

    def _is_block_index(self, index: int, operand: Operand) -> bool:
        source = _source(self._flow, index, operand)
        moved = source[1].operands[-1] if source and source[1].opcode == "mov" else None
        return isinstance(moved, Name) and moved.text in (*_BLOCK_INDICES, "%ntid")

    def _largest_of(self, index: int, operand: Operand, depth: int) -> int:
        if isinstance(operand, Constant):
            return min(abs(int(operand.value)), _ANY) if isinstance(operand.value, int) else _ANY
        if isinstance(operand, Name) and not self._flow.steps[index].names[operand.text]:
            return (
                65535
                if operand.part in ("y", "z") and operand.text in _BLOCK_INDICES
                else _LARGEST.get(operand.text, _ANY)
            )
        source = _source(self._flow, index, operand) if depth else None
        return min(self._largest(source[0], depth - 1), _ANY) if source else _ANY

    def _largest_result(self, index: int, depth: int) -> int:
        """A bound on the size of a step's result, before it wraps."""
        each = self._flow.steps[index].instruction
        a, b, c = [*(self._largest_of(index, operand, depth) for operand in each.operands[1:4]), 0, 0, 0][:3]
        is_constant = len(each.operands) > 2 and isinstance(each.operands[2], Constant)
        is_mask = is_constant and getattr(each.operands[2], "value", 0) >= 0
        narrowest = min((TYPE_BITS.get(modifier, 32) for modifier in each.modifiers), default=32)
        bounds = {
            **dict.fromkeys(("mov", "div", "shfl"), a),
            **dict.fromkeys(("add", "sub", "or", "xor"), a + b),
            **dict.fromkeys(("mul", "mad"), a * b + c),
            "cvt": min(a, 2**narrowest - 1),
            "ld": 2**narrowest - 1,
            "and": min(a, b) if is_mask or not is_constant else a,
            "min": min(a, b),
            "rem": b,
            "selp": max(a, b),
            "bfe": 2 ** min(c, 32) - 1,
            "shl": a << min(b, 32),
            "shr": a >> min(b, 32) if is_constant else a,
        }
        return bounds.get(each.opcode, _ANY)


def _feeding_addresses(flow: Flow, opcodes: tuple[str, ...]) -> set[Register]:
    """The 64-bit registers whose values reach an address through these instructions."""
    bases = (
        flow.register(i, operand.base)
        for i, step in enumerate(flow.steps)
        for operand in step.instruction.operands
        if isinstance(operand, Address)
        and not any(each.startswith(("shared", "local")) for each in step.instruction.modifiers)
    )
    queue = [base for base in bases if base]
    found: set[Register] = set()
    for register in queue:
        if register not in found and TYPE_BITS[register.variable.type] == 64:
            found.add(register)
            queue += (
                read
                for i in flow.writers.get(register, ())
                if flow.steps[i].instruction.opcode in opcodes
                for read in flow.reads[i]
            )
    return found


def narrow_products(flow: Flow) -> Iterator[Problem]:
    """A product with a constant counts only where it is a byte offset. One that is scaled further is a mere index."""
    products, reported = _Products(flow), set()
    offsets = _feeding_addresses(flow, ("add", "mov", "cvta"))
    indices = _feeding_addresses(flow, ("add", "mov", "cvta", "shl", "mul", "mad"))
    for i, step in flow.reachable_steps():
        each = step.instruction
        is_conversion = each.opcode == "cvt" and each.modifiers[-1:] in (("u32",), ("s32",))
        if (is_conversion or "wide" in each.modifiers) and step.candidates and not indices.isdisjoint(flow.writes[i]):
            product = products.overflowing(
                i, each.operands[1], is_conversion and not offsets.isdisjoint(flow.writes[i])
            )
            # Once for each declaration, so that a compiler's numbered registers give one finding a function.
            if product and (variable := step.variable(next(names_in(each.operands[1])))) not in reported:
                reported.add(variable)
                yield Problem(
                    product.at, "W301", "this 32-bit product can overflow before it is widened into an address"
                )
