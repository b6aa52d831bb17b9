"""Defines the errors that users see. Each message names the cause and the next step."""


class TrimtabError(Exception):
    """This is the base class of every error that trimtab raises on purpose."""


class InputError(TrimtabError):
    """A setting or file is wrong. The command exits with status 2."""


class SourceError(TrimtabError):
    """The cluster or its metrics could not be read. The command exits with status 3."""
