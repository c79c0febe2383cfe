"""Ways to damage a file of a run, from its content and that of the same file of another run."""


def zeroed(content, other):
    header = 8 + int.from_bytes(content[:8], "little") if content[8:9] == b"{" else len(content) // 2
    return content[:header].ljust(len(content), b"\0")


DAMAGE = {
    "zeroed": zeroed,
    "truncated": lambda content, other: content[:-3],
    "emptied": lambda content, other: b"",
    "swapped": lambda content, other: other,
}
