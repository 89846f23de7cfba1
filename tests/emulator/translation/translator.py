"""Turns a module into one C function that runs a thread until it must wait. Scopes and control flow are here."""

import itertools
import math
from collections import ChainMap
from dataclasses import dataclass
from typing import NamedTuple

from tests.emulator.errors import UnsupportedPtx
from tests.emulator.translation import access, arithmetic, bits, conversion, synchronization  # noqa: F401 (the rules)
from tests.emulator.translation.operands import Operands, Parameter, literal_bits
from tests.emulator.translation.parser import (
    BranchTargets,
    Function,
    Instruction,
    Label,
    Module,
    Registers,
    Variable,
    parse,
    split_list,
)
from tests.emulator.translation.storage import round_up
from tests.emulator.translation.table import find_rule

_MAX_LINES = 2**18  # LINE_BITS in machine.h
_MOVES = ("ld", "ldu", "st", "mov", "selp")  # these need no float64 unit


class ModuleVariable(NamedTuple):
    contents: bytes
    is_constant: bool


class Translation(NamedTuple):
    name: str
    source: str
    parameters: list[Variable]  # each starts at the next multiple of 8 bytes
    variables: list[ModuleVariable]
    static_shared_bytes: int
    max_threads: int | None
    required_threads: int | None


def translate(ptx: str) -> Translation:
    if ptx.count("\n") >= _MAX_LINES:
        raise UnsupportedPtx(f"more than {_MAX_LINES} lines")
    module = parse(ptx)
    translator = _Translator(module)
    source = translator.write_source()
    storage, directives = translator.code.storage, module.entry.directives
    return Translation(
        name=module.entry.name,
        source=source,
        parameters=module.entry.parameters,
        variables=[ModuleVariable(_contents(each), each.space == "const") for each in storage.module_variables],
        static_shared_bytes=storage.shared.n_bytes,
        max_threads=math.prod(directives["maxntid"]) if "maxntid" in directives else None,
        required_threads=math.prod(directives["reqntid"]) if "reqntid" in directives else None,
    )


def _contents(variable: Variable) -> bytes:
    values = [literal_bits(text) for text in split_list(variable.initializer or "")]
    if None in values:
        raise UnsupportedPtx(f"unknown initializer of {variable.name}")
    contents = b"".join(value.to_bytes(8, "little")[: variable.element_bytes] for value in values)
    return contents.ljust(variable.n_bytes or 0, b"\0")


@dataclass
class _Target:
    label: str  # in C
    is_behind: bool = False


class _Translator:
    def __init__(self, module: Module):
        self.code = Operands()
        self._module = module
        self._module_names = {variable.name: variable for variable in module.variables}
        self._lines: list[str] = []
        self._labels = (f"label_{number}" for number in itertools.count())
        self._calls: list[tuple[Function, _Target]] = []  # the functions being inlined, and where each returns to

    def write_source(self) -> str:
        parameters, offset = {}, 0
        for parameter in self._module.entry.parameters:
            parameters[parameter.name] = Parameter(f"block->parameters + {offset}", parameter.n_bytes)
            offset += round_up(parameter.n_bytes, 8)
        self._inline(self._module.entry, parameters)

        code, storage = self.code, self.code.storage
        registers = storage.declare_registers()
        shared = [f"{{{storage.shared.n_bytes}, 0, {storage.dynamic_alignment}}}", *storage.shared.rows()]
        local = storage.local.rows()
        return "\n".join(
            [
                '#include "operations.h"',
                "static Stop run_thread(Thread *thread, Block *block) {",
                "u64 *saved = thread->saved;",
                *registers,
                "switch (thread->resume_at) {",
                *(f"case {pause}: goto resume_{pause};" for pause in range(1, code.n_pauses + 1)),
                "}",
                *self._lines,
                "return EXITED;",
                "}",
                f"static const Variable shared[] = {{{', '.join(shared)}}};",
                f"static const Variable local[] = {{{', '.join(local) or '{0}'}}};",
                f"const Program program = {{run_thread, {storage.n_saved}, {code.n_atomics}, {storage.local.n_bytes},",
                f"    {len(shared)}, {len(local)}, shared, local}};\n",
            ]
        )

    def _inline(self, function: Function, parameters: dict[str, Parameter]) -> None:
        """Calls are inlined, so that a thread can pause inside one with no stack of its own."""
        if any(function is active for active, _ in self._calls):
            raise UnsupportedPtx("recursion")
        end = _Target(next(self._labels))
        caller_names, self.code.names = self.code.names, ChainMap(parameters, self._module_names)
        self._calls.append((function, end))
        self._write_scope(function.body)
        self._calls.pop()
        self._place(end)
        self.code.names = caller_names

    def _write_scope(self, statements: list) -> None:
        self.code.names = self.code.names.new_child()
        for statement in statements:
            self._declare(statement)
        for statement in statements:
            if isinstance(statement, Instruction):
                self._write_instruction(statement)
            elif isinstance(statement, Label):
                self._place(self.code.names[statement.name])
            elif isinstance(statement, list):
                self._write_scope(statement)
        self.code.names = self.code.names.parents

    def _declare(self, statement: object) -> None:
        names, storage = self.code.names, self.code.storage
        match statement:
            case Label(name):
                names[name] = _Target(next(self._labels))
            case Registers(name, None):
                names[name] = storage.new_register()
            case Registers(name):
                names[f"{name}<>"] = statement
            case Variable("param", name, n_bytes=n_bytes):
                names[name] = Parameter(f"(u8 *)&saved[{storage.reserve_saved(n_bytes)}]", n_bytes)
            case Variable(name=name) | BranchTargets(name):
                names[name] = statement

    def _place(self, target: _Target) -> None:
        target.is_behind = True
        self.code.start_run()
        self._lines.append(f"{target.label}:;")

    def _write_instruction(self, instruction: Instruction) -> None:
        code = self.code
        code.line, code.is_guarded = instruction.line, instruction.guard is not None
        try:
            guard = f"if ({code.read(instruction.guard, 'pred')}) " if instruction.guard else ""
            self._lines.append(f"/* {instruction.line} */ {guard}{{")
            statements = self._translate(instruction.mnemonic, instruction.operands)
        except (UnsupportedPtx, ValueError) as error:
            reason = error if isinstance(error, UnsupportedPtx) else f"unknown form of operands ({error})"
            text = f"{instruction.mnemonic} {', '.join(instruction.operands)}".strip()
            raise UnsupportedPtx(f"line {instruction.line}: {text}: {reason}") from None
        self._lines[-1] += f" {statements} }}"

    def _translate(self, mnemonic: str, operands: list[str]) -> str:
        match mnemonic.removesuffix(".uni"):
            case "bra":
                (label,) = operands
                return self._jump(label)
            case "brx.idx":
                index, table = operands
                labels = self.code.find(table, BranchTargets).labels
                cases = "".join(f"case {number}: {self._jump(label)}" for number, label in enumerate(labels))
                return f"switch ({self.code.read(index, 'u32')}) {{{cases}}}" + self.code.fail("branch out of bounds")
            case "ret":
                return f"goto {self._calls[-1][1].label};"
            case "call":
                self._call(operands)
                return ""
        rule, modifiers = find_rule(mnemonic)
        opcode, *suffixes = mnemonic.split(".")
        count = "++*block->float64_operations;" if "f64" in suffixes and opcode not in _MOVES else ""
        return count + rule(self.code, operands, *modifiers)

    def _jump(self, label: str) -> str:
        target = self.code.find(label, _Target)
        # Every loop has a backward branch.
        count = f"if (--block->iterations_left == 0) {self.code.fail('runaway loop')} " if target.is_behind else ""
        return f"{count}goto {target.label};"

    def _call(self, operands: list[str]) -> None:
        results, name, *arguments = operands if operands[0][0] == "(" else ["()", *operands]
        if name not in self._module.functions:
            raise UnsupportedPtx(f"{name} has no body in this module")
        function = self._module.functions[name]
        formals = function.results + function.parameters
        actuals = split_list(results) + split_list(",".join(arguments))
        pairs = zip(formals, actuals, strict=True)
        self._inline(function, {formal.name: self.code.find(actual, Parameter) for formal, actual in pairs})
