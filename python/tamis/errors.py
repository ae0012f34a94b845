"""PEP 249's exceptions. A statement that raises one has changed no table."""


class Warning(UserWarning):
    """What the command line would print as a warning. It goes through `warnings.warn`."""


class Error(Exception):
    """The base of all the others."""


class InterfaceError(Error):
    """A connection or cursor was used after it was closed, or out of turn."""


class DatabaseError(Error):
    """The base of the engine's errors."""


class DataError(DatabaseError):
    """A file is damaged, or a frame cannot be read."""


class OperationalError(DatabaseError):
    """The disk, the memory limit or the network refused, or the statement was cancelled."""


class ConflictError(OperationalError):
    """Another statement changed the table first. Run this one again."""


class IntegrityError(DatabaseError):
    """Never raised, since tables have no keys to violate."""


class InternalError(DatabaseError):
    """A fault in Tamis."""


class ProgrammingError(DatabaseError):
    """The SQL or a value is wrong, or names something that does not exist."""


class NotSupportedError(DatabaseError):
    """The statement asks for something that Tamis does not do."""
