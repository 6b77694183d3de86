"""Shows reel's tensors and shapes in gdb: `source PREFIX/share/reel/reel_gdb.py`.

It only reads memory, so it works on a core file too, and needs no debug build of reel itself.
"""

import struct

import gdb
import gdb.printing

# In the order of reel::DType: the name, and the code of the struct module.
DTYPES = [("bool", "?"), ("u8", "B"), ("i32", "i"), ("i64", "q"), ("f32", "f"), ("f64", "d")]
MAX_RANK = 8
EDGE_ITEMS = 3  # at each end of a long axis
MOST_ITEMS = 1000


def integers(array: gdb.Value, count: int) -> list[int]:
    return [int(array[k]) for k in range(count)]


def elements(address: int, code: str, sizes: list[int], strides: list[int], room: int) -> str:
    """Nested lists of at most about `room` elements."""
    width = struct.calcsize(code)
    if not sizes:
        [value] = struct.unpack(code, gdb.selected_inferior().read_memory(address, width))
        return f"{value:.{6 if code == 'f' else 12}g}" if code in "fd" else str(value).lower()
    edge = EDGE_ITEMS if room >= 2 * EDGE_ITEMS else 1
    size = sizes[0]
    shown = [*range(size)] if size <= 2 * edge else [*range(edge), *range(size - edge, size)]
    share = room // max(len(shown), 1)
    parts = [
        elements(address + k * strides[0] * width, code, sizes[1:], strides[1:], share)
        for k in shown
    ]
    if len(shown) < size:
        parts.insert(edge, "...")
    return f"[{', '.join(parts)}]"


class TensorPrinter:
    def __init__(self, tensor: gdb.Value) -> None:
        self.tensor = tensor

    def to_string(self) -> str:
        if not self.tensor["array_"]:
            return "undefined tensor"
        try:
            return self.described(self.tensor["array_"].dereference())
        except (gdb.MemoryError, IndexError):
            return "tensor that has not been constructed"

    def described(self, array: gdb.Value) -> str:
        rank, device = int(array["rank"]), int(array["device"])
        if rank > MAX_RANK:
            raise IndexError(rank)
        name, code = DTYPES[int(array["dtype"])]
        sizes = integers(array["sizes"], rank)
        title = f"{name} {sizes}" + (", on the tape" if self.tensor["node_"] else "")
        if device >= 0:
            return f"{title}, on gpu:{device}"
        if gdb.selected_inferior().read_memory(array["is_pending"].address, 1)[0] != b"\0":
            return f"{title}, which its compiled call has yet to compute"
        strides = integers(array["strides"], rank)
        return f"{title} = {elements(int(array['data']), code, sizes, strides, MOST_ITEMS)}"


class ShapePrinter:
    def __init__(self, shape: gdb.Value) -> None:
        self.shape = shape

    def to_string(self) -> str:
        return str(integers(self.shape["sizes_"], min(int(self.shape["rank_"]), MAX_RANK)))


printers = gdb.printing.RegexpCollectionPrettyPrinter("reel")
printers.add_printer("Tensor", "^reel::Tensor$", TensorPrinter)
printers.add_printer("Shape", "^reel::Shape$", ShapePrinter)
gdb.printing.register_pretty_printer(None, printers, replace=True)
