"""For a processor that drives a front end over AXI4-Lite: a C header, and tables as the words to write."""

import re
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from petlut.calibration.model.board_image import image_for
from petlut.contract.protocol import Description, Holding, ReplyStatus
from petlut.contract.registers import BUSY, Register, driver_words
from petlut.support.errors import InputError
from petlut.support.files import PathLike, replacing_together, write_atomically

if TYPE_CHECKING:
    from petlut.calibration.result import Calibration

_DESCRIBED = re.compile(rb'#define \w+_DESCRIPTION "([0-9a-f]+)"')
_LONGEST_HEADER = 1 << 16

_HEADER = """\
/* The AXI4-Lite registers of the petlut core `{name}`. They are described in petlut's docs/axi.md. */
#ifndef {NAME}_H
#define {NAME}_H

#include <stdint.h>

/* What the core was built as, for `petlut export TABLE --core THIS_FILE`. */
#define {NAME}_DESCRIPTION "{description}"
#define {NAME}_FINGERPRINT 0x{fingerprint:08x}u
#define {NAME}_IMAGE_WORDS {words}u

/* Byte offsets of the 32-bit registers. */
{registers}

/* The bits of STATUS. */
#define {NAME}_STATUS_BUSY 0x{busy:x}u
{statuses}

/* The values of COMMIT and of HOLDING. */
{holdings}

/* Define these two first if the registers are not simply memory. */
#ifndef {NAME}_READ
#define {NAME}_READ(base, offset) (*(volatile uint32_t *)((base) + (offset)))
#define {NAME}_WRITE(base, offset, value) ({NAME}_READ(base, offset) = (value))
#endif

/* Waits until the core is not busy, and returns the status of its last command. */
static inline uint32_t {name}_wait(uintptr_t base) {{
    uint32_t status;
    do status = {NAME}_READ(base, {NAME}_STATUS);
    while (status & {NAME}_STATUS_BUSY);
    return status;
}}

/* Gives `block` a table from `petlut export`, and returns a status: 0 if the block now uses it.
   Otherwise the block keeps the table that it had. */
static inline uint32_t {name}_load(uintptr_t base, uint32_t block, const uint32_t *table, uint32_t holding) {{
    uint32_t run;
    {name}_wait(base);
    if (table[0] != {NAME}_READ(base, {NAME}_LAYOUT) || block >= {NAME}_READ(base, {NAME}_BLOCKS))
        return {NAME}_STATUS_BAD_ARGUMENT;
    {NAME}_WRITE(base, {NAME}_BLOCK, block);
    {NAME}_WRITE(base, {NAME}_ADDRESS, 0);
    for (run = 0; run < table[2]; run++) {NAME}_WRITE(base, {NAME}_RUN, table[3 + run]);
    {NAME}_WRITE(base, {NAME}_CRC, table[1]);
    {NAME}_WRITE(base, {NAME}_COMMIT, holding);
    return {name}_wait(base);
}}

#endif
"""
# How the names of a core's functions end, whatever its module is called.
_FUNCTIONS = tuple(re.findall(r"static inline \w+ \{name\}(\w+)", _HEADER))


def c_header(core: Description, name: str) -> str:
    """The registers of the core whose module is called `name`, and a function that loads a table."""
    define = f"#define {name.upper()}"
    return _HEADER.format(
        name=name,
        NAME=name.upper(),
        description=core.encode().hex(),
        fingerprint=core.layout.fingerprint,
        words=core.layout.size,
        busy=BUSY,
        registers="\n".join(
            f"{define}_{r.name} 0x{r.offset:02x}u /* {r.access}: {r.meaning} */" for r in Register
        ),
        statuses="\n".join(
            f"{define}_STATUS_{'ACQUIRING' if status == ReplyStatus.BUSY else status.name} {status.value}u"
            for status in ReplyStatus
        ),
        holdings="\n".join(f"{define}_HOLDS_{holding.name} {holding.value}u" for holding in Holding),
    )


def _description(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        found = _DESCRIBED.search(file.read(_LONGEST_HEADER))
    return found[1].decode() if found else ""


def is_core_header(path: PathLike) -> bool:
    return bool(_description(path))


def read_core(header: PathLike) -> Description:
    """What a core was built as, from the C header beside its Verilog."""
    try:
        return Description.decode(bytes.fromhex(_description(header)))
    except ValueError:
        raise InputError(
            f"{header} does not describe a core. Give the .h file that `petlut gateware verilog "
            "--control axi-lite` wrote."
        ) from None


def export_for_core(table: "Calibration", path: PathLike, header: PathLike, *, force: bool = False) -> Path:
    """Write the 32-bit words that load `table` into the core of `header`: a C array, or little-endian."""
    target = Path(path)
    if target.suffix.lower() not in (".h", ".bin"):
        raise InputError(f"A table for a core's driver goes into a .h or a .bin file, unlike {target}.")
    if target.exists() and is_core_header(target):
        raise InputError(f"{target} is a core's own header. Give the table another name.")
    words = driver_words(image_for(table, read_core(header), force=force))
    if target.suffix.lower() == ".bin":
        contents = words.astype("<u4").tobytes()
    else:
        name = "petlut_" + re.sub(r"[^A-Za-z0-9]+", "_", target.stem)
        name += "_table" * name.endswith(_FUNCTIONS)
        body = textwrap.indent(textwrap.fill(" ".join(f"0x{word:08x}," for word in words), 96), "    ")
        contents = f"#include <stdint.h>\n\nstatic const uint32_t {name}[] = {{\n{body}\n}};\n".encode()
    with replacing_together(keep=True):
        write_atomically(target, contents)
    return target
