"""Blocks whose continuous and sampled forms keep different kinds of state."""

from typing import Any, ClassVar, Self, cast

from twinloop.block import Block


class TwoForms(Block):
    """Calling a class that has `forms` makes the second if it is given a period, and the first if not."""

    forms: ClassVar[tuple[type[Block], type[Block]]]

    def __new__(cls, *unnamed: Any, **settings: Any) -> Self:
        form = cls.forms[settings.get("period") is not None] if "forms" in vars(cls) else cls
        return cast(Self, object.__new__(form))
