"""Rewrites an uncompressed perf.data as a big-endian machine would have recorded it.

Stock perf reads the result, which is how the tests know that it is right. Features that are not
converted are dropped. Tracing data states its own byte order, so it and raw payloads stay.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from . import perf_data as pd

BODIES = {1: "IIQQQ", 2: "QQ", 3: "II", 4: "IIIIQ", 5: "QQQ", 6: "QQQ", 7: "IIIIQ",
          10: "IIQQQIIQQII", 11: "QQQ", 12: "II", 13: "Q", 15: "II", 16: "II" + "Q" * 15,
          17: "QIHH", 18: "HHI", 19: "Q", 65: "Q", 66: "I", 67: "I", 70: "II", 71: "QQQIIII",
          73: "QQ", 74: "H", 78: "QQ"}
ATTR_FLAG_WIDTHS = [1] * 15 + [2] + [1] * 47
BRANCH_FLAG_WIDTHS = [1, 1, 1, 1, 16, 4, 2, 4, 3] + [1] * 31
STRING_FEATURES = {3, 4, 5, 6}
FIXED_FEATURES = {1: "", 7: "II", 29: "IIQQ"}
FEATURES = {*STRING_FEATURES, *FIXED_FEATURES, 2, 12}


@dataclass
class Attr:
    fields: int
    read_format: int
    flags: int
    branch_type: int
    user_registers: int
    interrupt_registers: int


class Swapper:
    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)
        self.at = 0
        self.attrs: list[Attr] = []
        self.by_id: dict[int, Attr] = {}

    def swap(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from("<" + layout, self.data, self.at)
        struct.pack_into(">" + layout, self.data, self.at, *values)
        self.at += struct.calcsize("<" + layout)
        return values

    def word(self) -> int:
        return self.swap("Q")[0]

    def words(self, count: int) -> tuple[int, ...]:
        return self.swap(f"{count}Q")

    def skip(self, size: int) -> None:
        self.at += size

    def bit_fields(self, widths: Sequence[int]) -> None:
        word, turned = struct.unpack_from("<Q", self.data, self.at)[0], 0
        for width in widths:
            turned = turned << width | word & (1 << width) - 1
            word >>= width
        struct.pack_into(">Q", self.data, self.at, turned)
        self.at += 8

    def attr(self, size: int) -> Attr:
        end = self.at + size
        whole = bytes(self.data[self.at:end]).ljust(104, b"\0")
        self.swap("IIQQQQ")
        self.bit_fields(ATTR_FLAG_WIDTHS)
        for field in "IIQQQQIIQIHHIIQQ":
            if self.at < end:
                self.swap(field)
        self.at = end
        return Attr(*struct.unpack_from("<24xQQQ24xQQ8xQ", whole))

    def add_event(self, attr: Attr, id_bytes: int) -> None:
        self.attrs.append(attr)
        self.by_id.update(dict.fromkeys(self.words(id_bytes // 8), attr))

    def attr_with_id_at(self, offset: int) -> Attr:
        if not self.attrs[0].fields & pd.IDENTIFIER:
            return self.attrs[0]
        return self.by_id.get(struct.unpack_from("<Q", self.data, offset)[0], self.attrs[0])

    def fixed_fields(self, fields: int, order: Sequence[int]) -> None:
        for field in order:
            if fields & field:
                self.swap("II" if field in (pd.TID, pd.CPU) else "Q")

    def sample(self, attr: Attr) -> None:
        fields = attr.fields
        self.fixed_fields(fields, [pd.IDENTIFIER, pd.IP, pd.TID, pd.TIME, pd.ADDR, pd.ID,
                                   pd.STREAM_ID, pd.CPU, pd.PERIOD])
        if fields & pd.READ:
            members = self.word() if attr.read_format & 8 else 1
            self.words((attr.read_format & 3).bit_count()
                       + members * (1 + (attr.read_format & 20).bit_count()))
        if fields & pd.CALLCHAIN:
            self.words(self.word())
        if fields & pd.RAW:
            self.skip(self.swap("I")[0])
        if fields & pd.BRANCH_STACK:
            count = self.word()
            self.words(attr.branch_type >> 17 & 1)
            for _ in range(count):
                self.words(2)
                self.bit_fields(BRANCH_FLAG_WIDTHS)
        if fields & pd.REGS_USER and self.word():
            self.words(attr.user_registers.bit_count())
        if fields & pd.STACK_USER and (size := self.word()):
            self.skip(size)
            self.word()
        self.fixed_fields(fields, [pd.WEIGHT | pd.WEIGHT_STRUCT, pd.DATA_SRC, pd.TRANSACTION])
        if fields & pd.REGS_INTR and self.word():
            self.words(attr.interrupt_registers.bit_count())
        self.fixed_fields(fields, [pd.PHYS_ADDR, pd.CGROUP, pd.DATA_PAGE_SIZE, pd.CODE_PAGE_SIZE,
                                   pd.AUX])

    def trailer(self, end: int) -> None:
        attr = self.attr_with_id_at(end - 8)
        order = [pd.TID, pd.TIME, pd.ID, pd.STREAM_ID, pd.CPU, pd.IDENTIFIER]
        if attr.flags & pd.SAMPLE_ID_ALL:
            self.at = end - 8 * (attr.fields & sum(order)).bit_count()
            self.fixed_fields(attr.fields, order)

    def record(self, offset: int, size: int) -> None:
        self.at, end = offset, offset + size
        kind, misc, _ = self.swap("IHH")
        if kind == pd.SAMPLE:
            self.sample(self.attr_with_id_at(self.at))
        elif kind == pd.ATTR:
            attr = self.attr(struct.unpack_from("<I", self.data, self.at + 4)[0])
            self.add_event(attr, end - self.at)
        elif kind == pd.FEATURE:
            self.feature(self.word(), end)
        elif kind in (pd.ID_INDEX, pd.TIME_CONV):
            self.words((size - 8) // 8 - (kind == pd.TIME_CONV and size > 32))
        elif kind == pd.MMAP2 and misc & 1 << 14:
            self.swap("IIQQQ24sII")
        else:
            self.swap(BODIES.get(kind, ""))
        if kind != pd.SAMPLE and kind <= 22:
            self.trailer(end)

    def feature(self, number: int, end: int) -> None:
        if number in STRING_FEATURES and self.at < end:
            self.swap("I")
        elif number in FIXED_FEATURES:
            self.swap(FIXED_FEATURES[number])
        elif number == 2:
            while self.at < end:
                self.skip(self.swap("IHHI")[2] - 12)
        elif number == 12:
            count, attr_size = self.swap("II")
            for _ in range(count):
                self.attr(attr_size)
                ids, name_size = self.swap("II")
                self.skip(name_size)
                self.words(ids)

    def file_sections(self, long_size: int) -> None:
        stride, attrs, attrs_size, data, data_size, types, types_size = self.words(7)
        bitmap = int.from_bytes(self.data[72:104], "little")
        for entry in range(attrs, attrs + attrs_size, stride):
            self.at = entry
            attr = self.attr(stride - 16)
            self.at, id_bytes = self.words(2)
            self.add_event(attr, id_bytes)
        for self.at in range(types, types + types_size, 72):
            self.word()

        present = [number for number in range(256) if bitmap >> number & 1]
        table = struct.iter_unpack("<QQ", self.data[data + data_size:][:16 * len(present)])
        kept = [pair for pair in zip(present, table) if pair[0] in FEATURES]
        for index, (number, (offset, size)) in enumerate(kept):
            struct.pack_into(">QQ", self.data, data + data_size + 16 * index, offset, size)
            self.at = offset
            self.feature(number, offset + size)
        self.data[72:104] = sum(1 << number for number, _ in kept).to_bytes(32, "little")
        self.at = 72
        self.swap("4Q" if long_size == 8 else "8I")


def to_big_endian(data: bytes, long_size: int = 8) -> bytes:
    swapper = Swapper(data)
    if swapper.words(2)[1] != len(pd.PIPE_HEADER):
        swapper.file_sections(long_size)
    for _, offset, size in pd.records(data):
        swapper.record(offset, size)
    return bytes(swapper.data)
