"""The one kind of error that is the user's to mend."""


class UserError(Exception):
    """Says where, what and what next. The CLI prints it once, without a traceback, and exits 2."""
