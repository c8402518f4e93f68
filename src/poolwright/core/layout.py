"""Layouts: one letter per axis, which says whether it is pooled or carried."""

from collections.abc import Sequence

from poolwright.core.arguments import refusal

POOLED = "DHWZYX"
CARRIED = "NCTS"

_LETTERS = frozenset(POOLED + CARRIED)
_USUAL = {
    1: ("W",),
    2: ("HW", "NW", "WC"),
    3: ("HWC", "CHW", "NCW", "DHW"),
    4: ("NCHW", "NHWC", "CZYX"),
    5: ("NCDHW", "NDHWC", "TZCYX"),
}


def checked_layout(layout: object, rank: int) -> str:
    """`layout` in capitals, if it is valid for an array of `rank` axes."""
    if not isinstance(layout, str) or len(layout) != rank:
        raise refusal(
            "layout",
            layout,
            f"it must be a string with one letter for each of the {rank} axes; {mend(rank)}",
        )
    letters = layout.upper()
    if not layout.isascii() or not _LETTERS.issuperset(letters) or len(set(letters)) != rank:
        raise refusal(
            "layout",
            layout,
            f"each letter must be one of {POOLED} (pooled) or {CARRIED} (carried), and "
            f"appear once; {mend(rank)}",
        )
    return letters


def pooled_axes(layout: str | None, rank: int) -> tuple[int, ...]:
    """The positions of the pooled axes. Without a layout, that is all of them."""
    if layout is None:
        return tuple(range(rank))
    return tuple([axis for axis, letter in enumerate(layout) if letter in POOLED])


def lettered(is_pooled: Sequence[bool]) -> str | None:
    """None if there are too few letters. N comes last, as "image" indices leave it out."""
    letters = {True: iter(POOLED), False: iter(reversed(CARRIED))}
    layout = "".join(next(letters[each], "") for each in is_pooled)
    return layout if len(layout) == len(is_pooled) else None


def mend(rank: int) -> str:
    """Advice that names the usual layouts of `rank` axes."""
    if rank not in _USUAL:
        return f"pass a layout of {rank} letters from {POOLED} and {CARRIED}"
    return "pass a layout such as " + " or ".join(map(repr, _USUAL[rank]))
