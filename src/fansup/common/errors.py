"""The one kind of error that is the user's to mend."""


class UserError(Exception):
    """The message says where, what and what next. The CLI prints it without a traceback, and exits 2."""
