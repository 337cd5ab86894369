"""The one kind of error that is the user's to mend."""

from fansup.common.masking import mask


class UserError(Exception):
    """The message says where, what and what next. The CLI prints it without a traceback, and exits 2."""

    def __str__(self) -> str:
        return mask(super().__str__())
