"""Turns a plan into machine code, with llvmlite, Numba's code generator.

Vector types are explicit, so every model runs on whole vectors however large it is.
"""

import math
import struct

from llvmlite import binding, ir

from dosekit._compiler.graph import Expr, walk
from dosekit._compiler.plan import Place, Plan
from dosekit._compiler.tape import CONDITIONS

BLOCK_SIZE = 400
"""Instructions after which a large kernel starts a new block. LLVM's time is quadratic in a block's size."""

# A kernel that is mostly one chain of dependent operations leaves the CPU waiting, so it takes several packs
# at a time. An operation takes about four cycles, and the CPU can start at least one in each.
INTERLEAVED_PACKS = 4
SHORT_CHAIN = 20
"""Up to this length the CPU overlaps successive packs by itself."""
BUSY_BREADTH = 3.5
"""With this many operations for each link of the longest chain, one pack nearly fills those four cycles."""

_DOUBLE = ir.DoubleType()
_INTEGER = ir.IntType(64)
_POINTERS = ("frame", "in", "out")
_KERNEL = ir.FunctionType(ir.VoidType(), [ir.PointerType()] * len(_POINTERS) + [_INTEGER, _INTEGER])

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "fma": "fmuladd"}
_PREDICATES = {"lt": "<", "le": "<=", "eq": "=="}
_C_NAMES = {"gamma": "tgamma"}

# An IEEE 754 double is a sign, an exponent with this bias, and a fraction of this many bits.
_EXPONENT_BIAS = 1023
_FRACTION_BITS = 52


def machine_code(plan: Plan, width: int, target: binding.TargetMachine) -> tuple[bytes, list[str]]:
    """An object file with one function for each of the plan's kernels, on vectors of `width` lanes.

    With it come the names of the C library's functions that it calls.
    """
    module = ir.Module(context=ir.Context())
    module.triple = target.triple
    if "windows" in target.triple:
        # The loader there keeps the addresses of called functions with the writable data, but reserves no
        # room for them. One writable number gets a whole page reserved.
        ir.GlobalVariable(module, _INTEGER, "dosekit_page").initializer = _INTEGER(1)
    for name in plan.stores:
        _KernelWriter(module, plan, name, width).write()
    parsed = binding.parse_assembly(str(module), context=binding.create_context())
    declared = [function.name for function in module.functions if function.is_declaration]
    return target.emit_object(parsed), [name for name in declared if not name.startswith("llvm.")]


def _packs_together(nodes: list[Expr]) -> int:
    """How many packs a kernel takes at a time."""
    depth: dict[Expr, int] = {}
    for node in nodes:
        depth[node] = 1 + max((depth.get(arg, 0) for arg in node.args), default=0)
    chain = max(depth.values(), default=0)
    operations = sum(bool(node.args) for node in nodes)
    is_one_chain = chain > SHORT_CHAIN and operations < BUSY_BREADTH * chain
    return INTERLEAVED_PACKS if is_one_chain and operations < BLOCK_SIZE else 1


def _bits_of(number: float) -> int:
    return int.from_bytes(struct.pack("<d", number), "little")


class _KernelWriter:
    """Writes one kernel: a loop over the packs, whose body computes each store from what it loads."""

    def __init__(self, module: ir.Module, plan: Plan, name: str, width: int) -> None:
        self.module = module
        self.plan = plan
        self.name = name
        self.pack_width = width
        self.together = _packs_together(plan.nodes(name)) if name in plan.hot else 1
        self.width = width * self.together
        self.doubles = ir.VectorType(_DOUBLE, self.width)
        self.integers = ir.VectorType(_INTEGER, self.width)
        self.function = ir.Function(module, _KERNEL, f"dosekit_{name}")
        self.function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.pointers: dict[str, list[ir.Value]] = {}
        """Where each pack of this turn of the loop has its frame, its `in` and its `out`."""
        self.values: dict[Expr, ir.Value] = {}
        self.flags: dict[Expr, ir.Value] = {}
        """Conditions, as vectors of bits."""

    def write(self) -> None:
        builder = self.builder
        *_, packs, _ = self.function.args
        entry = builder.block
        loop = builder.append_basic_block()
        end = builder.append_basic_block()
        builder.branch(loop)

        builder.position_at_end(loop)
        pack = builder.phi(_INTEGER)
        self.point_at(pack)
        self.write_body(pack, packs, end)
        following = builder.add(pack, _INTEGER(self.together))
        pack.add_incoming(_INTEGER(0), entry)
        pack.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, packs), loop, end)

        builder.position_at_end(end)
        builder.ret_void()

    def point_at(self, pack: ir.Value) -> None:
        """Take the packs from this one on. If they run short, the last is taken more than once."""
        builder = self.builder
        *pointers, packs, stride = self.function.args
        indices = [pack]
        for _ in range(self.together - 1):
            following = builder.add(indices[-1], _INTEGER(1))
            exists = builder.icmp_signed("<", following, packs)
            indices.append(builder.select(exists, following, indices[-1]))
        offsets = [builder.mul(index, stride) for index in indices]
        for name, pointer in zip(_POINTERS, pointers, strict=True):
            self.pointers[name] = [builder.gep(pointer, [offset], source_etype=_DOUBLE) for offset in offsets]

    def write_body(self, pack: ir.Value, packs: ir.Value, end: ir.Block) -> None:
        pending: dict[Place, ir.Value] = {}
        for place, root in self.plan.stores[self.name].items():
            for node in walk([root], self.is_ready):
                if not self.is_ready(node):
                    results = self.flags if node.op in CONDITIONS else self.values
                    results[node] = self.compute(node)
            pending[place] = self.value(root)
            # A store takes two instructions: its address, and itself.
            if len(self.builder.block.instructions) + 2 * len(pending) > BLOCK_SIZE:
                self.store(pending)
                pending = {}
                self.start_block(pack, packs, end)
        self.store(pending)

    def start_block(self, pack: ir.Value, packs: ir.Value, end: ir.Block) -> None:
        builder = self.builder
        block = builder.append_basic_block()
        # This branch is always taken. LLVM does not see that, so it keeps the blocks apart.
        builder.cbranch(builder.icmp_signed("<", pack, packs), block, end)
        builder.position_at_end(block)
        # To load a value again is cheaper than to keep it in a register across blocks.
        self.values = {node: value for node, value in self.values.items() if not self.is_loaded(node)}

    def is_loaded(self, node: Expr) -> bool:
        return self.plan.is_loaded(node, self.name)

    def is_ready(self, node: Expr) -> bool:
        return node in self.values or node in self.flags or self.is_loaded(node)

    def store(self, values: dict[Place, ir.Value]) -> None:
        for place, value in values.items():
            for k, address in enumerate(self.addresses(place)):
                part = value
                if self.together > 1:
                    part = self.lanes(value, value, k * self.pack_width, self.pack_width)
                self.builder.store(part, address, align=8)

    def load(self, place: Place) -> ir.Value:
        kind = ir.VectorType(_DOUBLE, self.pack_width)
        parts = [self.builder.load(address, align=8, typ=kind) for address in self.addresses(place)]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.lanes(left, right, 0, 2 * left.type.count) for left, right in pairs]
        return parts[0]

    def lanes(self, left: ir.Value, right: ir.Value, first: int, count: int) -> ir.Value:
        """Consecutive lanes of `left` followed by `right`."""
        chosen = ir.Constant(ir.VectorType(ir.IntType(32), count), list(range(first, first + count)))
        return self.builder.shuffle_vector(left, right, chosen)

    def addresses(self, place: Place) -> list[ir.Value]:
        pointer, slot = place
        offset = [_INTEGER(slot * self.pack_width)]
        return [self.builder.gep(base, offset, source_etype=_DOUBLE) for base in self.pointers[pointer]]

    def double(self, number: float) -> ir.Constant:
        return ir.Constant(self.doubles, [number] * self.width)

    def integer(self, number: int) -> ir.Constant:
        return ir.Constant(self.integers, [number] * self.width)

    def value(self, node: Expr) -> ir.Value:
        if node not in self.values:
            if node.op == "literal":
                self.values[node] = self.double(node.value)
            elif node in self.flags:
                self.values[node] = self.builder.select(self.flags[node], self.double(1.0), self.double(0.0))
            else:
                self.values[node] = self.load(self.plan.places[node])
        return self.values[node]

    def flag(self, node: Expr) -> ir.Value:
        if node not in self.flags:
            self.flags[node] = self.builder.fcmp_unordered("!=", self.value(node), self.double(0.0))
        return self.flags[node]

    def call(self, name: str, *args: ir.Value) -> ir.Value:
        """Call a function whose arguments and result all have one type."""
        if name not in self.module.globals:
            kind = args[0].type
            ir.Function(self.module, ir.FunctionType(kind, [kind] * len(args)), name)
        return self.builder.call(self.module.globals[name], args)

    def intrinsic(self, op: str, *args: ir.Value) -> ir.Value:
        return self.call(f"llvm.{_INTRINSICS[op]}.v{self.width}f64", *args)

    def compute(self, node: Expr) -> ir.Value:
        op = node.op
        if op in CONDITIONS:
            return self.condition(node)
        if op == "where":
            condition, yes, no = node.args
            return self.builder.select(self.flag(condition), self.value(yes), self.value(no))
        if op in ("add", "sub") and (fused := self.fuse(node)):
            return fused
        args = [self.value(arg) for arg in node.args]
        if op in _ARITHMETIC:
            return getattr(self.builder, _ARITHMETIC[op])(*args)
        if op in _INTRINSICS:
            return self.intrinsic(op, *args)
        if op in ("two_to", "exponent", "mantissa"):
            return getattr(self, op)(self.builder.bitcast(args[0], self.integers))
        return self.call_by_lane(_C_NAMES.get(op, op), args)

    def condition(self, node: Expr) -> ir.Value:
        if node.op == "and":
            return self.builder.and_(*map(self.flag, node.args))
        if node.op == "or":
            return self.builder.or_(*map(self.flag, node.args))
        left, right = map(self.value, node.args)
        if node.op == "ne":  # the one comparison that holds for NaN
            return self.builder.fcmp_unordered("!=", left, right)
        return self.builder.fcmp_ordered(_PREDICATES[node.op], left, right)

    def call_by_lane(self, name: str, args: list[ir.Value]) -> ir.Value:
        """A function of the C library, which takes one number at a time."""
        result = ir.Constant(self.doubles, ir.Undefined)
        for lane in map(_INTEGER, range(self.width)):
            scalars = [self.builder.extract_element(arg, lane) for arg in args]
            result = self.builder.insert_element(result, self.call(name, *scalars), lane)
        return result

    def fuse(self, node: Expr) -> ir.Value | None:
        """A sum with a product as one operation. LLVM's own choice would vary with the code around it."""
        if node.exact:
            return None
        left, right = node.args
        if self.is_new_product(right):
            factor, other_factor = map(self.value, right.args)
            term = self.value(left)
            if node.op == "sub":
                factor = self.builder.fneg(factor)
        elif self.is_new_product(left):
            factor, other_factor = map(self.value, left.args)
            term = self.value(right)
            if node.op == "sub":
                term = self.builder.fneg(term)
        else:
            return None
        return self.intrinsic("fma", factor, other_factor, term)

    def is_new_product(self, node: Expr) -> bool:
        return node.op == "mul" and not self.is_loaded(node)

    def two_to(self, bits: ir.Value) -> ir.Value:
        """2 to the power that is in the low bits, made by moving that into the exponent's place."""
        biased = self.builder.add(bits, self.integer(_EXPONENT_BIAS))
        return self.builder.bitcast(self.builder.shl(biased, self.integer(_FRACTION_BITS)), self.doubles)

    def centred(self, bits: ir.Value) -> ir.Value:
        """The bits, shifted so that the exponent rises at sqrt(1/2) and not at 1."""
        return self.builder.add(bits, self.integer(_bits_of(1.0) - _bits_of(math.sqrt(0.5))))

    def mantissa(self, bits: ir.Value) -> ir.Value:
        """m, where the number is m * 2^e and m is between sqrt(1/2) and sqrt(2)."""
        fraction = self.builder.and_(self.centred(bits), self.integer(2**_FRACTION_BITS - 1))
        restored = self.builder.add(fraction, self.integer(_bits_of(math.sqrt(0.5))))
        return self.builder.bitcast(restored, self.doubles)

    def exponent(self, bits: ir.Value) -> ir.Value:
        """That e. Only AVX-512 converts whole vectors of integers, so it goes into the fraction of 2^52."""
        builder = self.builder
        carrier = 2.0**_FRACTION_BITS
        biased = builder.lshr(self.centred(bits), self.integer(_FRACTION_BITS))
        carried = builder.bitcast(builder.or_(biased, self.integer(_bits_of(carrier))), self.doubles)
        return builder.fsub(carried, self.double(carrier + _EXPONENT_BIAS))
